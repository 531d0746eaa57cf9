#include "simcuda/core/address_space.h"

#include "simcuda/core/failure.h"
#include "simcuda/core/settings.h"

#include <sys/mman.h>

namespace simcuda {
namespace {

constexpr size_t segment_size = size_t{32} << 30;
constexpr size_t largest_range = size_t{1} << 46;

} // namespace

void FreeList::add(CUdeviceptr start, size_t size)
{
    if (size == 0) {
        return;
    }
    if (const auto after = ranges_.find(start + size); after != ranges_.end()) {
        size += after->second;
        ranges_.erase(after);
    }
    const auto added = ranges_.emplace(start, size).first;
    if (added != ranges_.begin()) {
        auto& [before, before_size] = *std::prev(added);
        if (before + before_size == start) {
            before_size += size;
            ranges_.erase(added);
        }
    }
}

std::optional<CUdeviceptr> FreeList::take(size_t size, size_t alignment)
{
    for (const auto& [start, length] : ranges_) {
        const CUdeviceptr aligned = round_up(start, alignment);
        if (aligned + size <= start + length) {
            take_at(aligned, size);
            return aligned;
        }
    }
    return std::nullopt;
}

bool FreeList::take_at(CUdeviceptr start, size_t size)
{
    const auto after = ranges_.upper_bound(start);
    if (after == ranges_.begin()) {
        return false;
    }
    const auto [first, length] = *std::prev(after);
    if (start - first >= length || size > length - (start - first)) {
        return false;
    }
    ranges_.erase(first);
    add(first, start - first);
    add(start + size, first + length - start - size);
    return true;
}

CUdeviceptr AddressSpace::take(size_t size, size_t alignment, CUdeviceptr preferred)
{
    require(size != 0 && size <= largest_range && alignment <= largest_range,
            CUDA_ERROR_OUT_OF_MEMORY);
    if (preferred % alignment == 0 && free_.take_at(preferred, size)) {
        return preferred;
    }
    for (;;) {
        if (const auto start = free_.take(size, alignment)) {
            return *start;
        }
        const size_t length = std::max(size + alignment, segment_size);
        void* segment =
            mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        require(segment != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
        segments_.emplace(reinterpret_cast<CUdeviceptr>(segment), length);
        free_.add(reinterpret_cast<CUdeviceptr>(segment), length);
    }
}

bool AddressSpace::contains(CUdeviceptr address) const
{
    const auto after = segments_.upper_bound(address);
    return after != segments_.begin() &&
           address - std::prev(after)->first < std::prev(after)->second;
}

AddressRange::AddressRange(AddressSpace& space, size_t size, size_t alignment,
                           CUdeviceptr preferred)
    : space_(space), size_(round_up(size, granule)),
      start_(space.take(size_, std::max(alignment, granule), preferred))
{
}

} // namespace simcuda
