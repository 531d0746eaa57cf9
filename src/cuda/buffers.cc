#include "cuda/buffers.h"

#include "cuda/release.h"

#include <sys/mman.h>

namespace ipcx::cuda {

PinnedBuffer::PinnedBuffer(const Context& context, size_t size)
    : context_(context), pages_(nullptr, Unmap{size})
{
    // Shared, because after fork a private page would be copied away from under the GPU.
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) {
        throw system_error(Status::no_memory, "mmap");
    }
    pages_.reset(pages);
    IPCX_CU(cuMemHostRegister, pages, size, CU_MEMHOSTREGISTER_DEVICEMAP).or_throw();
    if (const Outcome mapped = IPCX_CU(cuMemHostGetDevicePointer, &device_address_, pages, 0);
        !mapped) {
        unregister();
        mapped.or_throw();
    }
}

PinnedBuffer::~PinnedBuffer()
{
    unregister();
}

void PinnedBuffer::unregister() noexcept
{
    if (!release_in(context_, "pinned host memory",
                    [&] { return IPCX_CU(cuMemHostUnregister, data()); })) {
        // The driver would take whatever is mapped there next for pinned memory.
        static_cast<void>(pages_.release());
    }
}

void PinnedBuffer::Unmap::operator()(void* pages) const
{
    munmap(pages, size);
}

} // namespace ipcx::cuda
