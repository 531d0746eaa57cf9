#include "cuda/pinned.h"

#include "cuda/allocation.h"
#include "cuda/driver.h"

#include <unistd.h>

namespace ipcx::cuda {
namespace {

// The driver pins whole pages.
Span pages_registered_at(uint64_t address) noexcept
{
    try {
        const uint64_t page = getpagesize();
        const Span span = allocation_at(address).span;
        const uint64_t start = span.start / page * page;
        return {start, (span.end() + page - 1) / page * page - start};
    } catch (...) {
        return {0, FreeGate::all_contexts.start};
    }
}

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

bool PinnedHold::add(Span part) noexcept
{
    last_ = {};
    if (part.length == 0) {
        return true;
    }
    const Span wider = pass_ ? span_.joined(part) : part;
    FreeGate::Pass pass(FreeGate::of_process(), FreeGate::Side::use, {&wider, 1});
    if (!pass.is_held()) {
        return false;
    }
    pass_.reset();
    span_ = wider;
    pass_.emplace(std::move(pass), std::span(&span_, 1));
    return true;
}

bool PinnedHold::kernel_can_use(const Context& context, Span part) noexcept
{
    if (last_.contains(part)) {
        return true;
    }
    if (!is_held() || !is_effective()) {
        return false;
    }
    try {
        // Memory may be pinned for one context alone.
        const Allocation allocation = allocation_at(part.start);
        if (allocation.allocator != Allocator::pinned_host ||
            allocation.context != context.handle || !is_writable_in_place(part.start)) {
            return false;
        }
        last_ = allocation.span;
        return last_.contains(part);
    } catch (...) {
        return false;
    }
}

Unregistering::Unregistering(uint64_t address) noexcept
    : span_(pages_registered_at(address)),
      pass_(FreeGate::of_process(), FreeGate::Side::free, {&span_, 1})
{
}

} // namespace ipcx::cuda
