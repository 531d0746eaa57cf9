#include "exporter/turnover.h"

#include "util/counters.h"

#include <algorithm>
#include <utility>

namespace ipcx::exporter {
namespace {

constexpr unsigned convincing_short_lives = 2;
constexpr unsigned old_age = 64; // In newer allocations, of which a window may hold many.

} // namespace

bool Turnover::is_better_put(uint64_t address)
{
    const cuda::Allocation allocation = cuda::allocation_at(address);
    if (allocation.allocator != cuda::Allocator::legacy) {
        return false;
    }
    const Lock lock(mutex_);
    // After a refusal UCP tries once more for the same message.
    if (std::exchange(awaits_second_try_, false) && allocation.id == newest_id_) {
        return true;
    }
    const bool is_new = allocation.id > newest_id_;
    newest_id_ = std::max(newest_id_, allocation.id);
    follow(allocation, is_new);
    if (!is_new || short_lives_ < convincing_short_lives) {
        return false;
    }
    awaits_second_try_ = true;
    count(Counter::short_lived_buffers);
    return true;
}

void Turnover::note_key(uint64_t allocation_id)
{
    if (allocation_id == followed_id_.load(std::memory_order_relaxed)) {
        const Lock lock(mutex_);
        if (followed_ && followed_->id == allocation_id && ++keys_ == 2) {
            short_lives_ = 0;
            followed_.reset();
            followed_id_ = 0;
        }
    }
}

void Turnover::follow(const cuda::Allocation& allocation, bool is_new)
{
    if (followed_) {
        if (is_new && cuda::allocation_at(followed_->span.start).id != followed_->id) {
            short_lives_ = std::min(short_lives_ + 1, convincing_short_lives);
            followed_.reset();
        } else if (is_new ? ++age_ == old_age : allocation.id == followed_->id) {
            short_lives_ = 0;
            followed_.reset();
        }
    }
    if (is_new && !followed_) {
        followed_ = allocation;
        followed_id_ = allocation.id;
        keys_ = 0;
        age_ = 0;
    }
}

} // namespace ipcx::exporter
