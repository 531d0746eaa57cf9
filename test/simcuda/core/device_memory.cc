#include "simcuda/core/device_memory.h"

#include "simcuda/core/driver.h"

#include <atomic>

// Present only under ThreadSanitizer.
extern "C" {
[[gnu::weak]] void AnnotateIgnoreWritesBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreWritesEnd(const char* file, int line);
}

namespace simcuda {

// ThreadSanitizer sees none of a real GPU's accesses, nor the other processes that order these.
DeviceMemory::DeviceMemory(const Context* accessor) : accessor_(accessor)
{
    if (AnnotateIgnoreWritesBegin != nullptr) {
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    }
}

DeviceMemory::~DeviceMemory()
{
    if (AnnotateIgnoreWritesEnd != nullptr) {
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    }
}

uint32_t DeviceMemory::poll(uint64_t address)
{
    source_ = {};
    auto* word = reinterpret_cast<uint32_t*>(aligned(readable(address), address, sizeof(uint32_t)));
    return std::atomic_ref(*word).load(std::memory_order_acquire);
}

void DeviceMemory::publish(uint64_t address, uint32_t value)
{
    // Whoever sees the word may free what the work has used, and expect the memory back.
    source_ = {};
    target_ = {};
    auto* word = reinterpret_cast<uint32_t*>(aligned(writable(address), address, sizeof(uint32_t)));
    std::atomic_ref(*word).store(value, std::memory_order_release);
}

DeviceMemory::Window DeviceMemory::look_up(uint64_t address, bool writes) const
{
    const std::lock_guard lock(driver().mutex);
    if (accessor_ != nullptr) {
        accessor_->require_usable();
    }
    const Region* region = driver().memory.containing(address);
    const auto needed = writes ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;
    if (region == nullptr || region->rights_of(accessor_) < needed) {
        throw Failure(CUDA_ERROR_ILLEGAL_ADDRESS);
    }
    return {region->start, region->size, region->bytes};
}

} // namespace simcuda
