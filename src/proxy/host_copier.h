// Copies between this process's memory and a mailbox's staging memory, and waits for the copies, as
// UCX's emulation of put and get does. Host memory takes a memcpy and no context. GPU memory takes
// a copy engine, and so needs neither a free SM nor the process's time slice.
#pragma once

#include "copy/contexts.h"

namespace ipcx::proxy {

// A buffer of this process's, and its place in the staging memory.
struct Staged {
    Span own;
    uint32_t offset = 0;
};

enum class Way : uint8_t { into_staging, out_of_staging };

// Borrows a stream once it meets GPU memory. For one thread at a time.
class HostCopier {
public:
    explicit HostCopier(copy::Contexts& contexts) : contexts_(contexts) {}

    // The caller has checked both ranges of each part. The parts take effect in order. If this
    // throws, some may have landed, but none is running.
    void copy(Way way, std::span<const Staged> parts, std::span<std::byte> staging);

private:
    // Makes the copies that have been gathered for the GPU.
    void drain(Way way);

    copy::Contexts& contexts_;
    std::optional<copy::BorrowedStream> stream_;

    cuda::Context context_; // Of the gathered copies.
    std::vector<copy::CopyDesc> gathered_;
    uint64_t gathered_bytes_ = 0;
};

} // namespace ipcx::proxy
