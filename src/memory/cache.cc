#include "memory/cache.h"

#include "cuda/trace.h"
#include "memory/legacy.h"
#include "util/counters.h"
#include "util/detached.h"
#include "util/log.h"

#include <algorithm>

namespace ipcx::memory {
namespace {

using Entry = RegionTable::Entry;

// The driver refuses most stale legacy handles, and otherwise a notice follows. But an owner has to
// know of a large mapping before it can free the memory, and of this process before either dies.
Watch::Answer answer_for(const Key& key, const OwnerLink& owner)
{
    return key.kind == Kind::legacy && key.grant.span.length < least_large_allocation &&
                   owner.connection() && owner.connection()->was_heard_from()
               ? Watch::Answer::not_wanted
               : Watch::Answer::wanted;
}

} // namespace

Cache::Cache(const Settings& settings)
    : timeout_(settings.channel.timeout), longest_close_(settings.longest_close),
      has_own_limits_(settings.max_regions || settings.max_bytes),
      keeps_unused_(settings.keeps_unused_mappings), table_(settings), reclaimer_(table_, pools_),
      dead_legacy_(settings.reclaim_threshold, table_, reclaimer_)
{
}

template <typename Step>
void Cache::or_take_stock(Step step) noexcept
{
    try {
        step();
    } catch (...) {
        IPCX_LOG(debug, "closing mappings later: %s", current_error().what());
        take_stock_soon();
    }
}

LeaseHandle Cache::acquire(const Key& key, const cuda::Context& context, peer::Channel& channel,
                           Fallbacks& fallbacks)
{
    LeaseHandle lease(new Lease(shared_from_this(), key));
    lease->context_ = context;
    RegionTable::Claim claim(table_, key);
    try {
        if (table_.bind_or_claim(*lease, claim, timeout_)) {
            count(Counter::cache_hits);
            lease->region().view_for(context);
        } else {
            count(Counter::cache_misses);
            failures_.check(key, context.device);
            import(key, context, channel, fallbacks, claim, *lease);
        }
    } catch (...) {
        if (key.kind == Kind::pool) {
            pools_.sweep(Duration::zero());
        }
        const Status status = current_error().status();
        if (status != Status::freed && status != Status::peer_gone) {
            throw;
        }
        // Staging would have the owner copy from memory that is not there, and abort.
        lease->withdraw(status);
    }
    return lease;
}

LeaseHandle Cache::failed_lease(const Key& key, Status reason)
{
    LeaseHandle lease(new Lease(shared_from_this(), key));
    lease->withdraw(reason);
    return lease;
}

void Cache::on_notice(const std::shared_ptr<peer::Connection>& owner, const peer::Message& notice)
{
    const peer::Header& header = notice.header;
    const Ack ack = std::make_shared<Acknowledgement>(
        [owner, sequence = header.sequence] { owner->answer(sequence); });
    switch (header.type) {
    case peer::Type::freed:
        dispose(table_.revoke(*owner->peer(), notice.items), header.value, ack);
        break;
    case peer::Type::voided:
        reclaimer_.drain(table_.void_keys(*owner->peer(), header.value), ack);
        break;
    case peer::Type::out_of_memory:
        on_out_of_memory(header.gpu, ack);
        break;
    default:
        owner->refuse(peer::Refusal::garbled);
    }
}

void Cache::on_owner_ended(const peer::Identity& owner)
{
    table_.mark_unwatched(owner); // In case the rest fails.
    failures_.forget(owner);
    or_take_stock([&] { dispose(table_.revoke_owner(owner)); });
}

void Cache::on_connection_lost(const peer::Identity& owner) noexcept
{
    table_.mark_unwatched(owner);
    take_stock_soon();
}

void Cache::prepare_exit()
{
    reclaimer_.pause(Clock::now() + timeout_);
}

void Cache::shut_down() noexcept
{
    const Time deadline = Clock::now() + timeout_;
    const auto close = [deadline](Cache& cache, const Revoked& revoked) {
        if (!cache.reclaimer_.close_now(revoked, deadline)) {
            IPCX_LOG(warn, "%s; leaked a mapping of %" PRIu64 " bytes of a peer's memory",
                     revoked.region->has_lent_pointers() ? "a key with a pointer is still open"
                                                         : "a copy has not ended",
                     revoked.region->span().length);
            revoked.region->abandon();
        }
    };
    try {
        const bool is_at_rest = reclaimer_.pause(Clock::now());
        dead_legacy_.forget_regions();
        std::vector<Revoked> legacy;
        for (Revoked& revoked : table_.revoke_all()) {
            if (revoked.region->kind() == Kind::legacy) {
                legacy.push_back(std::move(revoked));
            } else {
                close(*this, revoked);
            }
        }
        pools_.sweep(Duration::zero());
        if (legacy.empty() && is_at_rest) {
            reclaimer_.stop();
            return;
        }
        // A legacy close waits for the program's kernels, which may wait for UCX to close.
        run_detached("ipcx-close", longest_close_,
                     [cache = shared_from_this(), legacy, close](const StepDone& step_done) {
                         cache->reclaimer_.stop();
                         for (const Revoked& revoked : legacy) {
                             step_done();
                             close(*cache, revoked);
                         }
                     });
    } catch (...) {
        IPCX_LOG(warn, "%s; leaked mappings of peers' memory", current_error().what());
    }
}

void Cache::import(const Key& key, const cuda::Context& context, peer::Channel& channel,
                   Fallbacks& fallbacks, RegionTable::Claim& claim, Lease& lease)
{
    const cuda::TraceRange range("ipcx import");
    require_peer_access(context.device, key.gpu);
    reclaimer_.start([this] { return do_chores(); });
    const cuda::ContextScope scope(context);

    OwnerLink owner(channel, key);
    const std::vector<Item> items = owner.items();
    const auto watch =
        std::make_shared<Watch>(owner.connection(), key, items, answer_for(key, owner));
    if (key.kind != Kind::legacy) {
        watch->confirm(timeout_);
    }
    displace_stale(key, items, context);

    std::shared_ptr<Region> region;
    try {
        auto mapping = key.kind == Kind::legacy ? map_legacy(key)
                       : key.kind == Kind::vmm  ? reservations_.map(owner, key, items)
                                                : pools_.map(owner, key);
        region = std::make_shared<Region>(key, items, watch, std::move(mapping));
        region->view_for(context);
    } catch (const Error& error) {
        // The memory may have been freed since the owner last answered.
        Watch(owner.connection(), key, items).confirm(timeout_);
        if (error.status() == Status::driver_error) {
            failures_.note_failure(key, context.device, error);
        }
        throw;
    }
    failures_.note_success(key, context.device);
    watch->confirm(timeout_);
    table_.publish(claim, region, lease);
    if (owner.is_out_of_reach()) {
        fallbacks.report_unreachable_owner();
    }
    or_take_stock([&] { make_room_for(*region, context); });
}

void Cache::displace_stale(const Key& key, const std::vector<Item>& items,
                           const cuda::Context& context)
{
    // Other memory at the key's addresses, or a pool pointer that is on its way out.
    std::vector<Entry> stale = table_.overlapping(key);
    std::erase_if(stale, [&](const Entry& entry) {
        const auto same = std::ranges::lower_bound(
            items, entry.item().span.start, {}, [](const Item& item) { return item.span.start; });
        return same != items.end() && *same == entry.item() && key.kind != Kind::pool;
    });

    // These were freed unseen, unless it is the key that is out of date.
    std::vector<Item> unseen;
    for (const Entry& entry : stale) {
        if (entry.region->is_revoked(entry.piece)) {
            continue;
        }
        if (entry.item().id > key.grant.newest) {
            throw Error(Status::freed, "newer memory lies at the key's address");
        }
        unseen.push_back(entry.item());
    }
    if (!unseen.empty()) {
        try {
            dispose(table_.revoke(key.owner, unseen));
        } catch (...) {
            take_stock_soon();
            throw;
        }
    }

    bool reuses_legacy = false;
    for (const Entry& entry : stale) {
        reuses_legacy = reuses_legacy || entry.region->kind() == Kind::legacy;
        // Importing a pool's address again would return the old import, for both to free.
        if (entry.region->kind() == Kind::pool &&
            !reclaimer_.close_now({entry.region, {}}, Clock::now() + timeout_)) {
            throw Error(Status::timed_out, "an earlier allocation at its address is still in use");
        }
    }
    // UCX's own cuda_ipc closes here too, so a program that works with it can bear the wait.
    if (reuses_legacy && key.kind == Kind::legacy) {
        close_dead_legacy(&context);
    }
}

void Cache::make_room_for(const Region& region, const cuda::Context& context)
{
    std::vector<Revoked> evicted = table_.make_room_for(region);
    std::erase_if(evicted, [&](const Revoked& each) {
        return each.region->kind() != Kind::legacy && reclaimer_.close_now(each, Clock::now());
    });
    dispose(std::move(evicted));
    // With limits of the user's own, UCX's cuda_ipc would close here as well.
    if (has_own_limits_ && table_.is_over_limit()) {
        close_dead_legacy(&context);
    }
    dead_legacy_.on_surplus();
}

void Cache::close_dead_legacy(const cuda::Context* context) noexcept
{
    or_take_stock([&] { dead_legacy_.close_all_in(context); });
}

void Cache::dispose(std::vector<Revoked> revoked, uint64_t held_by_all, const Ack& ack)
{
    std::erase_if(revoked, [&](const Revoked& each) {
        if (each.region->kind() != Kind::legacy) {
            return false;
        }
        dead_legacy_.add(each.region, held_by_all, ack);
        return true;
    });
    reclaimer_.close_soon(std::move(revoked), ack);
}

void Cache::give_back(Lease& lease) noexcept
{
    if (!lease.region_) {
        return;
    }
    or_take_stock([&] {
        if (lease.has_lent_pointer_) {
            lease.region_->return_pointer();
            reclaimer_.wake();
        }
        dispose(table_.unbind(lease));
        dead_legacy_.on_surplus();
    });
    // Without its cache, UCX's own cuda_ipc closes after each transfer too.
    if (!keeps_unused_) {
        close_dead_legacy(nullptr);
    }
}

void Cache::take_stock_soon() noexcept
{
    must_take_stock_ = true;
    reclaimer_.wake();
}

std::optional<Time> Cache::do_chores()
{
    if (must_take_stock_.exchange(false)) {
        try {
            dead_legacy_.forget_regions(); // They are among the stock.
            dispose(table_.take_stock());
            dead_legacy_.on_surplus();
        } catch (...) {
            must_take_stock_ = true;
            throw;
        }
    }
    try {
        return dead_legacy_.poll_pressure();
    } catch (...) {
        must_take_stock_ = true;
        throw;
    }
}

} // namespace ipcx::memory
