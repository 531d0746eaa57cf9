// Copies through pinned host memory. Within one GPU that is the only way to use nothing but copy
// engines, which need neither a free SM nor the process's time slice.
#pragma once

#include "copy/op.h"
#include "cuda/buffers.h"
#include "cuda/stream.h"

namespace ipcx::copy {

// The context is current for every call. One stream only: its order protects the buffer.
class BounceEngine {
public:
    static constexpr size_t buffer_size = size_t{1} << 20;

    BounceEngine(const cuda::Context& context, cuda::Stream& stream);

    void copy(const CopyDesc& copy);

private:
    void copy_out(uint64_t to, size_t length);

    cuda::Stream& stream_;
    cuda::PinnedBuffer buffer_;
};

} // namespace ipcx::copy
