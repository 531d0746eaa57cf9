// How an operation is checked and becomes ops.
#include "copy/op_queue.h"

#include "copy/copy_ends.h"
#include "util/counters.h"

namespace ipcx::copy {
namespace {

// The kernel counts bytes in 32 bits.
constexpr uint64_t longest_op = uint64_t{1} << 30;

// Flags are copied one by one, and each message keeps its sender busy. With so many waiting, the
// GPU or the sender had better begin while the worker goes on.
constexpr uint64_t enough_flags = 16;
constexpr uint64_t enough_messages = 32;

// An idle GPU had better copy so much while the rest is posted. Each launch delays the poster, so
// such batches at least double within a burst.
constexpr uint64_t enough_bytes_when_idle = uint64_t{1} << 20;

} // namespace

// The rest of a run stays with the proxy even if a mapping arrives meanwhile, since each change of
// path begins a new batch.
inline importer::UnpackedRkey& OpQueue::substitute_for(importer::UnpackedRkey& posted, Span remote)
{
    const auto serves = [&](const importer::UnpackedRkey& rkey) {
        return rkey.check(remote) == Status::ok && rkey.is_up_to_date();
    };
    if (posted.serial() == substituted_serial_ && serves(*substitutes_.back())) {
        return *substitutes_.back();
    }
    importer::UnpackedRkey* rkey = &posted;
    if (settings_.key_for_transfer) {
        rkey = substitutes_.emplace_back(settings_.key_for_transfer(posted, remote)).get();
        substituted_serial_ = posted.serial();
    }
    if (const Status status = rkey->check(remote); status != Status::ok) {
        throw rkey->explain(status, remote);
    }
    return *rkey;
}

inline OpQueue::Target OpQueue::check(const Iov& part)
{
    const Span remote{part.remote, part.local.length};
    const bool serves = !part.rkey->may_be_mapped_later() &&
                        part.rkey->check(remote) == Status::ok && part.rkey->is_up_to_date();
    importer::UnpackedRkey& rkey = serves ? *part.rkey : substitute_for(*part.rkey, remote);
    const bool continues_run = rkey.serial() == run_.rkey_serial && remote.length < least_bulk &&
                               run_.local.contains(part.local) &&
                               run_.frees == free_count.load(std::memory_order_relaxed);
    return continues_run ? run_.target : start_run(part, rkey);
}

inline void OpQueue::push(Endpoint& endpoint, Direction direction, const Iov& part,
                          const Target& target, void* completion) noexcept
{
    // Addresses do not show what else touches these bytes.
    const bool stands_alone = target.is_alias || target.rkey->may_be_alias();
    for (uint64_t done = 0; done < part.local.length; done += longest_op) {
        if (list_.waiting() == 0) {
            burst_.begin_waiting(Clock::now());
        }
        burst_.add();
        Op& op = list_.push(*target.rkey, target.allocations);
        op.local = part.local.start + done;
        op.remote = part.remote + done;
        op.mapped = part.remote + done + target.remote_to_mapped;
        op.context = target.context;
        op.endpoint = &endpoint;
        op.completion = completion;
        op.length = static_cast<uint32_t>(std::min(longest_op, part.local.length - done));
        op.marks.is_put = direction == Direction::put;
        op.route = target.route;
        if (stands_alone) {
            op.marks.follows_fence = true;
            list_.fence();
        }
        waiting_bytes_ += op.length;
    }
}

inline void OpQueue::submit_if_due(const Op& last) noexcept
{
    const uint64_t enough_ops = was_message_     ? enough_messages
                                : last.is_flag() ? enough_flags
                                                 : max_batch_ops;
    const uint64_t enough_bytes = scheduler_.has_batches() || 2 * list_.waiting() < burst_.length()
                                      ? enough_batch_bytes
                                      : enough_bytes_when_idle;
    // The driver takes a call for each copy anyway.
    if (last.route.path == Path::driver || list_.waiting() >= enough_ops ||
        waiting_bytes_ >= enough_bytes || burst_.is_urgent()) {
        hurry(Clock::now());
    } else if (burst_.is_as_long_as_the_last() && (was_message_ || burst_.length() == 1)) {
        const Time now = list_.waiting() == 1 ? burst_.since() : Clock::now();
        scheduler_.poll(now);
        if (scheduler_.is_worth_submitting() || now - last_submission_ >= pause) {
            submit(now);
        }
    }
    if (pace_.load(std::memory_order_relaxed) < pace_needed() || !has_thread_) {
        need_thread();
    }
}

size_t OpQueue::post(Endpoint& endpoint, Direction direction, std::span<const Iov> parts,
                     void* completion)
{
    Lock lock(lock_, std::defer_lock);
    uint64_t ops = 0;
    try {
        if (const Status failure = endpoint.failure; failure != Status::ok) {
            throw Error(failure, "an earlier transfer has failed its endpoint");
        }
        if (targets_.size() < parts.size()) {
            targets_.resize(parts.size());
        }
        for (size_t i = 0; i < parts.size(); ++i) {
            if (parts[i].local.length != 0) {
                targets_[i] = check(parts[i]);
                ops += 1 + (parts[i].local.length - 1) / longest_op;
                parts[i].rkey->note_use();
            }
        }
        if (ops == 0) {
            return 0;
        }
        lock.lock();
        list_.ops.make_room(ops);
        list_.reports.reserve(outstanding_ + taken_early_ + ops);
    } catch (...) {
        forget_checks();
        count(Counter::failed_transfers);
        throw;
    }
    for (size_t i = 0; i < parts.size(); ++i) {
        if (parts[i].local.length != 0) {
            push(endpoint, direction, parts[i], targets_[i], completion);
        }
    }
    outstanding_ += ops;
    endpoint.outstanding += ops;
    poster_ = std::this_thread::get_id();
    ++posts_;
    was_message_ = parts.size() == 1 && parts[0].rkey->was_used_once();
    submit_if_due(list_.ops.back());
    left_waiting_ = list_.waiting() != 0;
    return ops;
}

OpQueue::Target OpQueue::start_run(const Iov& part, importer::UnpackedRkey& rkey)
{
    const uint32_t frees = free_count.load(std::memory_order_relaxed);
    const LocalRange local = local_ranges_.find(part.local);
    const CopyEnds sides =
        sides_of(local, part.local.start, rkey, {part.remote, part.local.length}, local_ranges_);
    Target target{
        &rkey,         nullptr, sides.remote_to_mapped, sides.allocations, {Path::proxy, 0},
        sides.is_alias};
    if (sides.context) {
        target.context = &context_for(*sides.context);
        target.route = choose_route(sides.one, sides.other, part.local.length,
                                    target.context->kernels() != nullptr, settings_.forced);
    } else {
        const Lock lock(lock_);
        scheduler_.make_room();
    }
    if (part.local.length < least_bulk && sides.checked.contains(rkey.bounds())) {
        run_ = {rkey.serial(), local.span, frees, target};
    }
    return target;
}

WorkerContext& OpQueue::context_for(const cuda::Context& context)
{
    if (WorkerContext* const known = scheduler_.find_context(context)) {
        return *known;
    }
    const Lock lock(lock_);
    run_.rkey_serial = 0;
    return scheduler_.add_context(context);
}

} // namespace ipcx::copy
