#include "cuda/pinned.h"

#include "cuda/allocation.h"
#include "cuda/driver.h"
#include "cuda/remapping.h"
#include "util/clock.h"

#include <thread>

namespace ipcx::cuda {
namespace {

// Each side counts itself before it looks at the other, so one of them sees the other.
std::atomic<unsigned> pinned_holds{0};
std::atomic<unsigned> unregister_calls{0};

// Write-combined memory has another address on the GPU, and registered memory may be read-only.
bool is_writable_in_place(uint64_t address)
{
    uint64_t on_device = 0;
    uint64_t access = 0;
    std::array attributes{CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS};
    std::array<void*, attributes.size()> values{&on_device, &access};
    return IPCX_CU(cuPointerGetAttributes, attributes.size(), attributes.data(), values.data(),
                   address) &&
           on_device == address && access == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE;
}

} // namespace

PinnedHold::PinnedHold(const Context& context) noexcept : context_(context.handle)
{
    ++pinned_holds;
    is_sure_ = unregister_calls == 0 && remap_count != 0;
}

PinnedHold::~PinnedHold()
{
    --pinned_holds;
}

bool PinnedHold::kernel_can_use(Span span) noexcept
{
    if (!is_sure_ || last_.contains(span)) {
        return is_sure_;
    }
    try {
        // Nothing says that unregistering waits for the kernels of other contexts.
        const Allocation allocation = allocation_at(span.start);
        if (allocation.allocator != Allocator::pinned_host || allocation.context != context_ ||
            !is_writable_in_place(span.start)) {
            return false;
        }
        last_ = allocation.span;
        return last_.contains(span);
    } catch (...) {
        return false;
    }
}

Unregistering::Unregistering() noexcept
{
    ++unregister_calls;
    for (const Time deadline = Clock::now() + std::chrono::seconds(2);
         pinned_holds != 0 && Clock::now() < deadline;) {
        std::this_thread::yield();
    }
}

Unregistering::~Unregistering()
{
    --unregister_calls;
}

} // namespace ipcx::cuda
