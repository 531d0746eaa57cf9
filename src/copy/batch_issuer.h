// Issues batches, which means making the driver calls that put a batch's copies on a stream.
#pragma once

#include "copy/engine/batch_call.h"
#include "copy/op_list.h"
#include "copy/worker_context.h"
#include "cuda/pinned.h"

namespace ipcx::copy {

// Turns a batch into a kernel launch or into driver copies, once the Scheduler has chosen its
// engine and stream. The issuer also keeps the program from unregistering the host memory that
// those copies use. It is used under its queue's lock.
class BatchIssuer {
public:
    explicit BatchIssuer(OpList& list) : list_(list) {}

    // Allocates the space for the largest batch, so that issuing one needs no memory.
    void make_room();

    // Holds back cuMemHostUnregister for the batch's host memory until `release_host_memory`.
    // Returns false if the program is already unregistering memory that the hold would cover.
    [[nodiscard]] bool hold_host_memory(const Batch& batch) noexcept
    {
        return pinned_.add(list_.host_span(batch));
    }
    [[nodiscard]] bool holds_host_memory() const { return pinned_.is_held(); }
    void release_host_memory() noexcept { pinned_.release(); }

    // Launches the kernel for the batch, whose context must be current. Returns false if the
    // stream's KernelEngine cannot be created, or if the driver refuses the launch or no longer
    // confirms that the kernel can use the batch's host memory.
    bool launch(Batch& batch, BusyStream& busy) noexcept;

    // Issues the batch, whose context must be current, through the bounce engine or as driver
    // copies. If the bounce engine fails, the driver makes the remaining copies. An op fails if the
    // driver refuses its copy.
    void copy(Batch& batch, BusyStream& busy) noexcept;

    // Whether a BatchCall can carry the batch. Between two GPUs that call is not used, because it
    // is reported to take nearly as long there as a call for each copy.
    static bool can_use_batch_call(const Batch& batch)
    {
        return batch.route.path == Path::pinned && !batch.has_serial &&
               cuda::driver_copies_batches() && cuda::PinnedHold::is_effective();
    }

private:
    bool copy_by_batch_call(Batch& batch, CompletionStream& stream) noexcept;
    void copy_each(Batch& batch, CompletionStream& stream) noexcept;

    OpList& list_;
    cuda::PinnedHold pinned_; // Covers the host memory of the batches that are on streams.

    // Scratch space for the copies of the batch that is being issued.
    std::vector<CopyDesc> parallel_;
    std::vector<CopyDesc> serial_;
    BatchCall batch_call_;
};

} // namespace ipcx::copy
