#include "cuda/alias.h"
#include "util/mutex.h"

#include <unordered_map>

namespace ipcx::cuda {
namespace {

constexpr size_t least_limit = 1024;

struct FirstAddresses {
    Mutex mutex{LockRank::aliases};
    std::unordered_map<uint64_t, uint64_t> by_block IPCX_GUARDED_BY(mutex);
    size_t limit IPCX_GUARDED_BY(mutex) = least_limit;
};

bool is_mapped_at(uint64_t block_id, uint64_t address)
{
    const Allocation there = allocation_at(address);
    return there.allocator == Allocator::vmm && there.block_id == block_id;
}

} // namespace

bool is_alias(const Allocation& allocation)
{
    if (allocation.allocator != Allocator::vmm) {
        return false;
    }
    // Never destroyed: other threads may still be running at exit.
    static auto& seen = *new FirstAddresses;
    const Lock lock(seen.mutex);
    if (seen.by_block.size() >= seen.limit) {
        std::erase_if(seen.by_block,
                      [](const auto& entry) { return !is_mapped_at(entry.first, entry.second); });
        seen.limit = std::max(least_limit, 2 * seen.by_block.size());
    }
    const uint64_t address = allocation.span.start;
    uint64_t& first = seen.by_block.try_emplace(allocation.block_id, address).first->second;
    if (first != address && !is_mapped_at(allocation.block_id, first)) {
        first = address;
    }
    return first != address;
}

} // namespace ipcx::cuda
