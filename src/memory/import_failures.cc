#include "memory/import_failures.h"

#include "cuda/device.h"

#include <algorithm>

namespace ipcx::memory {
namespace {

constexpr Duration first_pause = std::chrono::seconds(1);
constexpr Duration longest_pause = std::chrono::minutes(1);

} // namespace

void ImportFailures::check(const Key& key, int device)
{
    const std::lock_guard lock(mutex_);
    const Record& record = records_[{key.owner, key.gpu, key.kind, device}];
    if (record.error && Clock::now() < record.next_try) {
        throw Error(*record.error);
    }
}

void ImportFailures::note_success(const Key& key, int device)
{
    const std::lock_guard lock(mutex_);
    records_[{key.owner, key.gpu, key.kind, device}] = {true, std::nullopt, {}, {}};
}

void ImportFailures::note_failure(const Key& key, int device, const Error& error)
{
    const std::lock_guard lock(mutex_);
    Record& record = records_[{key.owner, key.gpu, key.kind, device}];
    // One refusal may be that allocation's own, or a passing one.
    if (!record.has_succeeded && (record.error || cuda::find_device(key.gpu) == cuda::no_device)) {
        record.pause = std::clamp(2 * record.pause, first_pause, longest_pause);
        record.next_try = Clock::now() + record.pause;
    }
    record.error = error;
}

void ImportFailures::forget(const peer::Identity& owner) noexcept
{
    const std::lock_guard lock(mutex_);
    std::erase_if(records_, [&](const auto& entry) { return std::get<0>(entry.first) == owner; });
}

} // namespace ipcx::memory
