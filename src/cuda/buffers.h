// Pinned host memory that ipcx allocates for its own use.
#pragma once

#include "cuda/context.h"

#include <cstddef>
#include <memory>

namespace ipcx::cuda {

// A buffer that both the CPU and a context's GPU can address. It starts out filled with zeros.
//
// A PinnedBuffer owns its pages and only registers them with the driver, so the pages outlive a
// device reset. The destructor waits for the context's running kernels.
class PinnedBuffer {
public:
    // `context` must be current. Throws if the pages cannot be allocated or registered.
    PinnedBuffer(const Context& context, size_t size);
    PinnedBuffer(const PinnedBuffer&) = delete;
    PinnedBuffer& operator=(const PinnedBuffer&) = delete;
    ~PinnedBuffer();

    [[nodiscard]] void* data() const { return pages_.get(); }

    // Returns the address at which the GPU sees `inside`, which points into this buffer.
    [[nodiscard]] uint64_t device_address(const void* inside) const
    {
        return device_address_ +
               (static_cast<const std::byte*>(inside) - static_cast<std::byte*>(data()));
    }

private:
    struct Unmap {
        size_t size;
        void operator()(void* pages) const;
    };

    void unregister() noexcept;

    Context context_;
    std::unique_ptr<void, Unmap> pages_;
    CUdeviceptr device_address_ = 0;
};

} // namespace ipcx::cuda
