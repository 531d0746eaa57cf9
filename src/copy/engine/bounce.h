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

    // From any host memory, at least 2 bytes and at most the buffer's size. The stream is idle.
    void copy_from_host(uint64_t to, std::span<const std::byte> bytes);

    // Between host memory, which only the CPU touches, and GPU memory. Together the copies have at
    // most the buffer's size. Returns once they have landed, in order. For copies from the host,
    // the stream is idle.
    void copy_by_cpu(std::span<const CopyDesc> copies, bool is_from_host);

private:
    void copy_out_in_rows(uint64_t to, const std::byte* bytes, size_t length);
    void copy_out(uint64_t to, size_t length);

    cuda::Stream& stream_;
    cuda::PinnedBuffer buffer_;
};

} // namespace ipcx::copy
