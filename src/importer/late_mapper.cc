#include "importer/late_mapper.h"

#include "util/log.h"

namespace ipcx::importer {
namespace {

using namespace std::chrono_literals;

// So many short transfers by proxy cost as much as a mapping, also if each has other bytes.
constexpr unsigned most_uses_by_proxy = 64;

constexpr size_t most_remembered = 65536;

// Mapping holds the driver's lock, and would delay the transfer that has asked for it.
constexpr Duration delay = 10ms;

constexpr Duration pause_after_passing_failure = 100ms;
constexpr Duration pause_after_failure = 10s;

} // namespace

LateMapper::LateMapper(Map map) : map_(std::move(map)), task_([this] { return step(); }) {}

void LateMapper::note_use(UnpackedRkey& rkey) noexcept
{
    try {
        const Time now = Clock::now();
        const Lock lock(mutex_);
        if (!is_used_again(rkey.packed())) {
            return;
        }
        std::list<Waiting> added(1); // Allocated first, so that a try that has begun also ends.
        if (!rkey.successors().begin_try(now)) {
            return;
        }
        try {
            added.front() = {nullptr, std::nullopt, now + delay};
            if (cuda::Context::any()) {
                added.front().context = rkey.choose_context();
            }
            if (waiting_.empty()) {
                task_.wake();
            }
        } catch (...) {
            rkey.successors().end_try(now + pause_after_passing_failure);
            throw;
        }
        added.front().rkey = rkey.share();
        waiting_.splice(waiting_.end(), added);
    } catch (...) {
        IPCX_LOG(debug, "a key's owner goes on copying: %s", current_error().what());
    }
}

bool LateMapper::is_used_again(const PackedRkey& key)
{
    if (uses_.size() == most_remembered) {
        uses_.clear();
    }
    Uses& uses = uses_[{key.exporter, key.token.span.start, key.token.newest}];
    const bool is_first = uses.count++ == 0;
    const bool is_again = !is_first && uses.covered.overlaps(key.bounds);
    uses.covered = is_first ? key.bounds : uses.covered.joined(key.bounds);
    return is_again || uses.count > most_uses_by_proxy;
}

Time LateMapper::step() noexcept
{
    Lock lock(mutex_);
    if (waiting_.empty() || Clock::now() < waiting_.front().due) {
        return waiting_.empty() ? Time::max() : waiting_.front().due;
    }
    const Waiting next = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    const Duration pause = try_to_map(*next.rkey, next.context);
    next.rkey->successors().end_try(Clock::now() + pause);
    return Clock::now();
}

Duration LateMapper::try_to_map(UnpackedRkey& rkey,
                                const std::optional<cuda::Context>& context) noexcept
{
    // VMM chunks are mapped without a context.
    if (!rkey.packed().is_for_chunks() && cuda::ContextScope::is_being_prepared()) {
        return pause_after_passing_failure;
    }
    try {
        const cuda::CaptureGuard capture;
        map_(rkey, context);
        return Duration::zero();
    } catch (...) {
        const Error error = current_error();
        IPCX_LOG(debug, "a key's owner goes on copying: %s", error.what());
        const bool may_pass = error.status() == Status::no_context ||
                              error.status() == Status::timed_out ||
                              error.status() == Status::no_memory;
        return may_pass ? pause_after_passing_failure : pause_after_failure;
    }
}

} // namespace ipcx::importer
