// Pinned host memory of ipcx's own. Destroying it waits for the context's running kernels.
#pragma once

#include "cuda/context.h"

#include <cstddef>
#include <memory>

namespace ipcx::cuda {

// Zeroed. The pages are ours and only lent to the driver, so they outlive a device reset.
class PinnedBuffer {
public:
    // `context` is current.
    PinnedBuffer(const Context& context, size_t size);
    PinnedBuffer(const PinnedBuffer&) = delete;
    PinnedBuffer& operator=(const PinnedBuffer&) = delete;
    ~PinnedBuffer();

    [[nodiscard]] void* data() const { return pages_.get(); }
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
