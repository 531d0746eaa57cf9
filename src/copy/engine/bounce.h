// Copies through a buffer in pinned host memory. Within one GPU, that is the only way to use
// nothing but the copy engines, which need neither a free SM nor the process's time slice.
#pragma once

#include "copy/op.h"
#include "cuda/buffers.h"
#include "cuda/stream.h"

namespace ipcx::copy {

// Makes copies that do not have to wait for a busy GPU, by passing them through its own pinned
// buffer. An engine serves one stream, whose order keeps two copies from using the buffer at once.
// The stream's context must be current for every call.
class BounceEngine {
public:
    static constexpr size_t buffer_size = size_t{1} << 20;

    BounceEngine(const cuda::Context& context, cuda::Stream& stream);

    // Puts a copy from GPU memory to GPU memory on the stream.
    void copy(const CopyDesc& copy);

    // Puts a copy from any host memory to GPU memory on the stream, which must be idle. `bytes`
    // must have at least 2 bytes and at most `buffer_size`.
    void copy_from_host(uint64_t to, std::span<const std::byte> bytes);

    // Makes copies between GPU memory and host memory, in order, and returns once they have landed.
    // Only the CPU touches that host memory. Together the copies may have at most `buffer_size`
    // bytes. If `is_from_host` is true, the stream must be idle.
    void copy_by_cpu(std::span<const CopyDesc> copies, bool is_from_host);

private:
    void copy_out_in_rows(uint64_t to, const std::byte* bytes, size_t length);
    void copy_out(uint64_t to, size_t length);

    cuda::Stream& stream_;
    cuda::PinnedBuffer buffer_;
};

} // namespace ipcx::copy
