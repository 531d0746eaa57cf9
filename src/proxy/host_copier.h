// Copies between this process's memory and the host staging memory of a mailbox (see mailbox.h).
#pragma once

#include "copy/contexts.h"

namespace ipcx::proxy {

// One part of a staged transfer: a buffer of this process, and the offset of its bytes in the
// staging memory.
struct Staged {
    Span own;
    uint32_t offset = 0;
};

// The direction of a copy between this process's buffers and the staging memory.
enum class Way : uint8_t { into_staging, out_of_staging };

// Makes the copies to and from host staging memory, and waits for them, as UCX's emulation of put
// and get does. A buffer in host memory is copied by memcpy and needs no context. A buffer in GPU
// memory is copied by one of the GPU's copy engines, so the copy needs neither a free SM nor this
// process's time slice on the GPU.
//
// A HostCopier borrows a stream when it first meets GPU memory. One thread at a time may use it.
class HostCopier {
public:
    explicit HostCopier(copy::Contexts& contexts) : contexts_(contexts) {}

    // Copies the parts, which take effect in order. The caller must have checked each part's buffer
    // and its range in `staging`. If this function throws, some parts may have landed, but no copy
    // is still running.
    void copy(Way way, std::span<const Staged> parts, std::span<std::byte> staging);

private:
    // Makes the copies in `gathered_`, waits for them, and empties the list.
    void drain(Way way);

    copy::Contexts& contexts_;
    std::optional<copy::BorrowedStream> stream_;

    // The copies of GPU memory that `drain` has yet to make: their context, the list, and their
    // total length.
    cuda::Context context_;
    std::vector<copy::CopyDesc> gathered_;
    uint64_t gathered_bytes_ = 0;
};

} // namespace ipcx::proxy
