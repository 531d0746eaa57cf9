// One launch for a whole batch, and the means to cancel batches that have not started.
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

// The kernel, loaded into one context.
class Kernels {
public:
    explicit Kernels(const cuda::Context& context);

    // The address of one that no stream has. Throws if there is none left.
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

// The engine's share of its stream's pinned page.
struct CancelMirror {
    std::array<uint32_t, 2> cancelled{};
    kernel::CancelWord seen{};
};

// For one stream. The context is current for every call.
class KernelEngine {
public:
    // With more batches unfinished, a list would be written while a kernel has yet to read it.
    static constexpr uint32_t list_count = 16;
    static bool may_need_list(BatchSize size, bool leaves_gpu)
    {
        return size.copies > kernel::long_capacity ||
               (leaves_gpu && size.bytes > kernel::longest_brief_batch);
    }

    struct Launch {
        std::span<const CopyDesc> parallel; // Not empty.
        std::span<const CopyDesc> serial;   // With them, no more than a medium batch holds.
        uint32_t link_blocks = 0; // The looping blocks that fill its link. Zero within a GPU.
        uint64_t done_address = 0;
        uint32_t done_value = 0;
    };

    KernelEngine(const cuda::Context& context, Kernels& kernels, cuda::Stream& stream,
                 CancelMirror& mirror);

    // Returns whether the kernel itself stores the value. If it throws, nothing was launched.
    bool launch(const Launch& launch);
    [[nodiscard]] uint32_t last_seq() const { return seq_; }

    // Cancels every batch so far that has not started, by copy engine. Once `side` has then made
    // the read, `has_started` is final: the other batches will never touch their buffers.
    void cancel(cuda::Stream& side);
    void read_cancel_word(cuda::Stream& side);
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
