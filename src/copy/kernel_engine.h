// One launch for a whole batch, and the means to take back batches that have not begun.
#pragma once

#include "copy/kernel/batch.h"
#include "copy/track.h"
#include "copy/transfer.h"
#include "cuda/module.h"

namespace ipcx::copy {

// The kernel, loaded into one context.
struct Kernels {
    explicit Kernels(const cuda::Context& context);

    cuda::Module module;
    CUfunction short_batch;
    CUfunction medium_batch;
    CUfunction long_batch;
    CUfunction bulk_batch;
    CUfunction listed_batch;
};

// The engine's share of its lane's pinned page.
struct GateMirror {
    kernel::Gate initial{};
    std::array<uint32_t, 2> withdrawn{};
    kernel::Gate seen{};
};

// The context is current for every call.
class KernelEngine {
public:
    static constexpr uint32_t max_moves = 1024;

    KernelEngine(const cuda::Context& context, Track& track, GateMirror& mirror);

    // Whether the next launch can take this many moves.
    [[nodiscard]] bool can_take(uint32_t moves) const;

    // Returns the batch's ticket. `other_gpu` if some of the memory is another GPU's.
    uint32_t launch(const Kernels& kernels, std::span<const Move> moves, uint32_t batch,
                    bool other_gpu);

    // Closes the gate on every batch so far, by copy engine. Once `side` has done that,
    // `was_admitted` is final: the other batches will never touch their buffers.
    [[nodiscard]] bool can_withdraw() const;
    void withdraw(cuda::Stream& side);
    [[nodiscard]] bool was_admitted(uint32_t ticket) const;

private:
    template <typename BlockShape, uint32_t Capacity>
    void launch_inline(CUfunction function, const kernel::BatchHeader& header,
                       std::span<const Move> moves);
    void launch_listed(CUfunction function, const kernel::BatchHeader& header,
                       std::span<const Move> moves);

    cuda::Context context_;
    Track& track_;
    GateMirror& mirror_;
    cuda::DeviceBuffer gate_;
    std::optional<cuda::PinnedBuffer> lists_;
    uint32_t ticket_ = 0;
};

} // namespace ipcx::copy
