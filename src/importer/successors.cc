#include "importer/successors.h"

#include "importer/unpacked_rkey.h"

namespace ipcx::importer {

void ReleaseRkey::operator()(UnpackedRkey* rkey) const
{
    rkey->release();
}

RkeyHandle Successors::find(Span remote) noexcept
{
    const Lock lock(lock_);
    const auto key = std::ranges::partition_point(
        current_, [&](const RkeyHandle& each) { return each->bounds().end() <= remote.start; });
    return key != current_.end() && (*key)->bounds().contains(remote) ? (*key)->share() : nullptr;
}

void Successors::replace(std::vector<RkeyHandle> keys) noexcept
{
    const Lock lock(lock_);
    current_.swap(keys); // The old ones are released after the lock.
}

void Successors::keep_for_good(UnpackedRkey& key)
{
    const Lock lock(lock_);
    if (std::ranges::find(kept_, &key, &RkeyHandle::get) == kept_.end()) {
        kept_.emplace_back() = key.share();
    }
}

bool Successors::begin_try(Time now) noexcept
{
    const Lock lock(lock_);
    const bool may_try = now >= next_try_;
    next_try_ = may_try ? Time::max() : next_try_;
    return may_try;
}

void Successors::end_try(Time next) noexcept
{
    const Lock lock(lock_);
    next_try_ = next;
}

} // namespace ipcx::importer
