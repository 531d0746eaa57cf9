// Launches the copy kernel, once for a whole batch, and cancels the batches that have not started.
#pragma once

#include "copy/engine_selector.h"
#include "copy/kernel/batch.h"
#include "copy/lazy.h"
#include "copy/op.h"
#include "cuda/buffers.h"
#include "cuda/module.h"
#include "cuda/stream.h"

#include <span>

namespace ipcx::copy {

// Loads the copy kernel into one context, and holds its entry points. kernel/batch.h describes
// which batches each entry point is for.
class Kernels {
public:
    explicit Kernels(const cuda::Context& context);

    // Gives the device address of a kernel::CancelWord that no stream uses yet. Throws if there is
    // none left.
    uint64_t take_cancel_word();

    const cuda::Module module;
    const CUfunction short_batch;
    const CUfunction medium_batch;
    const CUfunction long_batch;
    const CUfunction bulk_batch;
    const CUfunction serial_batch;
    const CUfunction listed_batch;
    const CUfunction looping_batch;

private:
    const uint64_t cancel_words_;
    std::atomic<uint32_t> taken_{0};
};

// The pinned host memory through which a KernelEngine writes and reads its cancel word.
struct CancelMirror {
    std::array<uint32_t, 2> cancelled{}; // The source of the copy that cancels batches.
    kernel::CancelWord seen{};           // The cancel word as it was last read back.
};

// Launches batches on one stream, each with the entry point that suits its size, and can cancel
// them. The stream's context must be current for every call.
class KernelEngine {
public:
    // A batch that does not travel in the launch parameters is passed as a list in pinned host
    // memory. The engine uses this many lists in turn. With more batches unfinished, a list would
    // be overwritten while a kernel has yet to read it.
    static constexpr uint32_t list_count = 16;
    static bool may_need_list(BatchSize size, bool leaves_gpu)
    {
        return size.copies > kernel::long_capacity ||
               (leaves_gpu && size.bytes > kernel::longest_brief_batch);
    }

    // Describes one launch of the kernel.
    struct Launch {
        // The copies that run in parallel. There must be at least one.
        std::span<const CopyDesc> parallel;
        // The copies that run one by one after the parallel copies. If there are any, all copies
        // together must not exceed kernel::medium_capacity.
        std::span<const CopyDesc> serial;
        // The number of blocks that a kernel::LoopingBatch needs to fill the link that the batch
        // crosses. Zero for a batch within a GPU.
        uint32_t link_blocks = 0;
        // The device address of the stream's completion word, and the value that marks this batch's
        // end.
        uint64_t done_address = 0;
        uint32_t done_value = 0;
    };

    KernelEngine(const cuda::Context& context, Kernels& kernels, cuda::Stream& stream,
                 CancelMirror& mirror);

    // Launches the kernel, or throws and launches nothing. Returns whether the kernel itself will
    // store `done_value`.
    bool launch(const Launch& launch);
    [[nodiscard]] uint32_t last_seq() const { return seq_; }

    // Cancels every batch so far that has not started. The cancellation is a copy on the stream
    // `side`, which a copy engine makes.
    void cancel(cuda::Stream& side);
    // Puts a read of the cancel word on `side`, behind the cancellation.
    void read_cancel_word(cuda::Stream& side);
    // Whether the batch for which `last_seq` gave `seq` had started. The answer is final once
    // `side` has made the read: a batch that had not started will never touch its buffers.
    [[nodiscard]] bool has_started(uint32_t seq) const;

private:
    template <typename BlockShape, uint32_t Capacity>
    void launch_inline(CUfunction function, const kernel::BatchHeader& header,
                       const Launch& launch);
    void launch_listed(const kernel::BatchHeader& header, std::span<const CopyDesc> copies);
    void launch_looping(const kernel::BatchHeader& header, const Launch& launch);
    kernel::CopyEntry* list_for(const kernel::BatchHeader& header);

    cuda::Context context_;
    const Kernels& kernels_;
    cuda::Stream& stream_;
    CancelMirror& mirror_;
    const uint64_t cancel_word_;
    Lazy<cuda::PinnedBuffer> lists_;
    uint32_t seq_ = 0;
};

} // namespace ipcx::copy
