#include "importer/import_failures.h"

#include "cuda/device.h"

#include <algorithm>

namespace ipcx::importer {
namespace {

constexpr Duration first_backoff = std::chrono::seconds(1);
constexpr Duration longest_backoff = std::chrono::minutes(1);

} // namespace

void ImportFailures::check(const PackedRkey& key, int device)
{
    const Lock lock(mutex_);
    const Record& record = records_[{key.exporter, key.gpu, key.handle_type, device}];
    if (record.error && Clock::now() < record.next_try) {
        throw Error(*record.error);
    }
}

bool ImportFailures::is_safe_to_postpone(const PackedRkey& key, int device,
                                         const std::function<bool()>& looks_safe)
{
    const Name name{key.exporter, key.gpu, key.handle_type, device};
    Lock lock(mutex_);
    if (const auto record = records_.find(name); record != records_.end()) {
        return record->second.is_safe_to_postpone;
    }
    lock.unlock();
    Record first;
    first.is_safe_to_postpone = looks_safe();
    lock.lock();
    return records_.try_emplace(name, first).first->second.is_safe_to_postpone;
}

void ImportFailures::note_success(const PackedRkey& key, int device, bool has_channel)
{
    const Lock lock(mutex_);
    records_[{key.exporter, key.gpu, key.handle_type, device}] = {
        true, has_channel, std::nullopt, {}, {}};
}

void ImportFailures::note_failure(const PackedRkey& key, int device, const Error& error)
{
    const Lock lock(mutex_);
    Record& record = records_[{key.exporter, key.gpu, key.handle_type, device}];
    // One refusal may be that allocation's own, or a passing one.
    if (!record.has_succeeded && (record.error || cuda::find_device(key.gpu) == cuda::no_device)) {
        record.pause = std::clamp(2 * record.pause, first_backoff, longest_backoff);
        record.next_try = Clock::now() + record.pause;
    }
    record.error = error;
    record.is_safe_to_postpone = false;
}

void ImportFailures::forget(const channel::Identity& exporter) noexcept
{
    const Lock lock(mutex_);
    std::erase_if(records_,
                  [&](const auto& entry) { return std::get<0>(entry.first) == exporter; });
}

} // namespace ipcx::importer
