#include "copy/queue.h"

#include "util/counters.h"
#include "util/log.h"

#include <algorithm>
#include <thread>

namespace ipcx::copy {
namespace {

// The kernel counts bytes in 32 bits.
constexpr uint64_t longest_transfer = uint64_t{1} << 30;

// Below this, the route does not depend on the length.
constexpr uint64_t least_large_transfer = std::min(least_bulk, least_driver_copy_between_gpus);

} // namespace

Queue::Queue(Contexts& contexts, Complete complete, Duration timeout)
    : contexts_(contexts), complete_(complete), timeout_(timeout)
{
}

Queue::~Queue()
{
    for (std::unique_ptr<Lane>& lane : lanes_) {
        lane->advance();
        lane->advance();
        while (lane->retire() != nullptr) {
        }
        try {
            ContextState& state = state_of(lane->context());
            state.keep(std::move(lane));
        } catch (...) { // Then it is destroyed now, which only takes longer.
        }
    }
}

inline Queue::Target Queue::check(const Part& part)
{
    const Span remote{part.remote, part.local.length};
    if (const Status status = part.lease->check(remote); status != Status::ok) {
        throw part.lease->explain(status, remote);
    }
    const bool continues_run = part.lease == run_.lease && remote.length < least_large_transfer &&
                               run_.local.contains(part.local) &&
                               run_.frees == free_count.load(std::memory_order_relaxed);
    return continues_run ? run_.target : start_run(part);
}

inline size_t Queue::enqueue(Flow& flow, Direction direction, const Part& part,
                             const Target& target, void* completion) noexcept
{
    size_t transfers = 0;
    for (uint64_t done = 0; done < part.local.length; done += longest_transfer, ++transfers) {
        const bool holds = flow.must_hold(target.lane);
        flow.note_lane(holds ? nullptr : target.lane);
        // Filled where it stays: copying what has just been written stalls the processor.
        Transfer& transfer = holds ? flow.held.push().transfer : target.lane->next_slot();
        transfer.local = part.local.start + done;
        transfer.remote = part.remote + done;
        transfer.mapped = part.remote + done + target.remote_to_mapped;
        transfer.lease = part.lease;
        transfer.completion = completion;
        transfer.length =
            static_cast<uint32_t>(std::min(longest_transfer, part.local.length - done));
        transfer.status = Status::ok;
        transfer.direction = direction;
        flow.enter(transfer);
        if (holds) {
            part.lease->retain();
            flow.held.back() = {transfer, target.lane->context(), target.lane->route(),
                                target.local_allocation, flow.barrier()};
        } else {
            target.lane->append(target.local_allocation);
        }
    }
    outstanding_ += transfers;
    return transfers;
}

size_t Queue::post(Flow& flow, Direction direction, std::span<const Part> parts, void* completion)
{
    try {
        if (targets_.size() < parts.size()) {
            targets_.resize(parts.size());
        }
        uint64_t room = 0;
        for (size_t i = 0; i < parts.size(); ++i) {
            if (parts[i].local.length != 0) {
                targets_[i] = check(parts[i]);
                room += 1 + parts[i].local.length / longest_transfer;
                targets_[i].lane->make_room(room);
            }
        }
        if (flow.is_listed) {
            flow.held.make_room(room);
        }
    } catch (...) {
        forget_checks();
        count(Counter::failed_transfers);
        throw;
    }
    size_t transfers = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
        transfers += enqueue(flow, direction, parts[i], targets_[i], completion);
    }
    return transfers;
}

void Queue::fence(Flow& flow)
{
    listed_.reserve(listed_.size() + 1);
    flow.fence();
    list(flow);
}

void Queue::flush(Flow& flow, void* completion)
{
    listed_.reserve(listed_.size() + 1);
    flow.add_flush(completion);
    list(flow);
}

void Queue::cancel(Flow& flow)
{
    if (flow.is_idle()) {
        return;
    }
    for (const std::unique_ptr<Lane>& lane : lanes_) {
        lane->cancel(flow);
    }
    for (uint64_t index = flow.held.head(); index != flow.held.tail(); ++index) {
        flow.held[index].transfer.status = Status::canceled;
    }
}

void Queue::close(Flow& flow) noexcept
{
    if (std::exchange(flow.is_listed, false)) {
        std::erase(listed_, &flow);
    }
    if (flow.is_idle()) {
        return;
    }
    // The program may reuse a buffer as soon as it hears of the cancellation.
    const Time deadline = Clock::now() + timeout_;
    for (const std::unique_ptr<Lane>& lane : lanes_) {
        while (lane->cancel(flow)) {
            if (Clock::now() >= deadline) {
                IPCX_LOG(warn, "an endpoint is closing while the GPU has yet to end its copies");
                break;
            }
            std::this_thread::yield();
            lane->advance();
        }
    }

    const auto complete = [&](void* completion) {
        if (completion != nullptr) {
            complete_(completion, Status::canceled);
        }
    };
    // By index: a completion may post, and so add a lane.
    for (size_t index = 0; index < lanes_.size(); ++index) { // NOLINT(modernize-loop-convert)
        lanes_[index]->disown(flow, [&](void* completion) {
            ++orphans_;
            complete(completion);
        });
    }
    while (!flow.held.empty()) {
        const Transfer transfer = flow.held.pop().transfer;
        transfer.lease->release();
        --outstanding_;
        complete(transfer.completion);
    }
    while (const std::optional<Flow::Flush> flush = flow.take_epoch(true)) {
        complete(flush->completion);
    }
    forget_checks();
}

Time Queue::prepare_sleep(void (*wake)(void*), void* argument) noexcept
{
    if (std::ranges::any_of(listed_, [](const Flow* flow) { return flow->has_news(); })) {
        return Time::min();
    }
    Time until = Time::max();
    for (const std::unique_ptr<Lane>& lane : lanes_) {
        if (!lane->is_empty()) {
            until = std::min(until, lane->prepare_sleep(wake, argument));
        }
    }
    return until;
}

Queue::Target Queue::start_run(const Part& part)
{
    const uint32_t frees = free_count.load(std::memory_order_relaxed);
    const memory::Lease& lease = *part.lease;
    const LocalRange& local = local_ranges_.find(part.local);
    const memory::View& view = lease.region().view_for(local.context);
    const bool has_kernel = state_of(local.context).kernels() != nullptr;
    const Route route =
        choose_route(local, lease, view, part.local.length, has_kernel, contexts_.forced_engine());
    Lane& lane = route.path == Path::bulk ? lane_with_least_work(local.context, route)
                                          : lane_for(local.context, route);

    const Target target{&lane, view.address - lease.region().span().start, local.span.start};
    if (part.local.length < least_large_transfer) {
        run_ = {&lease, local.span, frees, target};
    }
    return target;
}

void Queue::forget_checks()
{
    local_ranges_.clear();
    run_.lease = nullptr;
}

ContextState& Queue::state_of(const cuda::Context& context)
{
    for (const std::shared_ptr<ContextState>& state : states_) {
        if (state->context().id == context.id) {
            return *state;
        }
    }
    states_.push_back(contexts_.state_of(context));
    has_news_of_contexts_ = true;
    return *states_.back();
}

Lane& Queue::lane_for(const cuda::Context& context, Route route)
{
    for (const std::unique_ptr<Lane>& lane : lanes_) {
        if (lane->route() == route && lane->context().id == context.id && !lane->is_broken()) {
            return *lane;
        }
    }
    lanes_.reserve(lanes_.size() + 1);
    return *lanes_.emplace_back(contexts_.make_lane(state_of(context), route));
}

// On one stream, the GPU idles for some microseconds between two large copies. Two fill each
// other's gaps.
Lane& Queue::lane_with_least_work(const cuda::Context& context, Route route)
{
    Lane& first = lane_for(context, route);
    if (first.is_empty()) {
        return first;
    }
    Lane& second = lane_for(context, {route.path, 1});
    return second.size() < first.size() ? second : first;
}

void Queue::list(Flow& flow) noexcept
{
    if (flow.has_closed_epochs() && !std::exchange(flow.is_listed, true)) {
        listed_.push_back(&flow);
    }
}

unsigned Queue::make_progress() noexcept
{
    unsigned completions = 0;
    // By index: a completion may post, and so add a lane.
    for (size_t index = 0; index < lanes_.size(); ++index) { // NOLINT(modernize-loop-convert)
        Lane& lane = *lanes_[index];
        if (lane.is_empty()) {
            continue;
        }
        lane.advance();
        while (const Transfer* const transfer = lane.retire()) {
            finish(*transfer);
            ++completions;
        }
        has_news_of_contexts_ = has_news_of_contexts_ || lane.is_broken();
    }
    if (!listed_.empty()) {
        completions += attend_to_flows();
    }
    if (has_news_of_contexts_) {
        shed_dead_lanes();
    }
    return completions;
}

void Queue::finish(const Transfer& transfer) noexcept
{
    --outstanding_;
    forget_checks();
    if (transfer.flow != nullptr) {
        transfer.flow->leave(transfer);
    } else {
        --orphans_;
    }
    if (transfer.completion != nullptr) {
        complete_(transfer.completion, transfer.status);
    }
}

unsigned Queue::attend_to_flows() noexcept
{
    unsigned events = 0;
    // A completion may destroy any flow, so each step starts from the list.
    for (size_t index = 0; index < listed_.size();) {
        Flow& flow = *listed_[index];
        if (flow.can_release()) {
            release(flow);
            ++events;
        } else if (const std::optional<Flow::Flush> flush = flow.take_epoch(false)) {
            if (flush->completion != nullptr) {
                complete_(flush->completion, flush->status);
                ++events;
            }
        } else if (flow.has_closed_epochs()) {
            ++index;
        } else {
            flow.is_listed = false;
            listed_[index] = listed_.back();
            listed_.pop_back();
        }
    }
    return events;
}

void Queue::release(Flow& flow) noexcept
{
    Flow::Held held = flow.held.pop();
    Transfer& transfer = held.transfer;
    const memory::LeaseHandle lease(transfer.lease);
    transfer.follows_fence = false; // It has waited.
    try {
        if (transfer.status == Status::ok) {
            inspect_local({transfer.local, transfer.length});
            Lane& lane = lane_for(held.context, held.route);
            lane.make_room(1);
            lane.next_slot() = transfer;
            lane.append(held.local_allocation);
            return;
        }
    } catch (...) {
        const Error error = current_error();
        log_failure(error);
        transfer.status = error.status();
    }
    count(Counter::failed_transfers);
    finish(transfer);
}

void Queue::shed_dead_lanes() noexcept
{
    has_news_of_contexts_ = false;
    try {
        for (size_t index = lanes_.size(); index-- != 0;) {
            const Lane& lane = *lanes_[index];
            if (lane.is_empty() && (lane.is_broken() || !lane.context().is_alive())) {
                ContextState& state = state_of(lane.context());
                std::unique_ptr<Lane> dead = std::move(lanes_[index]);
                lanes_.erase(lanes_.begin() + static_cast<ptrdiff_t>(index));
                if (dead->has_engines()) {
                    state.keep(std::move(dead));
                }
            }
        }
        std::erase_if(states_, [&](const std::shared_ptr<ContextState>& state) {
            return !state->context().is_alive() &&
                   std::ranges::none_of(lanes_, [&](const std::unique_ptr<Lane>& lane) {
                       return lane->context().id == state->context().id;
                   });
        });
    } catch (...) {
        IPCX_LOG(debug, "keeping an unused lane: %s", current_error().what());
    }
}

} // namespace ipcx::copy
