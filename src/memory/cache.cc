#include "memory/cache.h"

#include "cuda/trace.h"
#include "memory/legacy.h"
#include "memory/vmm.h"
#include "util/counters.h"
#include "util/detached.h"
#include "util/log.h"

#include <algorithm>

namespace ipcx::memory {
namespace {

using Entry = RegionTable::Entry;

// What the cache already has at a key's addresses.
struct Neighbours {
    Neighbours(const std::vector<Entry>& overlapping, const Key& key,
               const std::vector<Item>& items)
        : handles(items.size())
    {
        for (const Entry& entry : overlapping) {
            const auto same =
                std::ranges::lower_bound(items, entry.item().span.start, {},
                                         [](const Item& item) { return item.span.start; });
            if (same == items.end() || *same != entry.item() || key.kind == Kind::pool) {
                stale.push_back(entry);
            } else if (auto& handle = handles[same - items.begin()];
                       !handle && !entry.region->is_revoked(entry.piece)) {
                handle = entry.region->share_piece(entry.piece);
            }
        }
    }

    std::vector<std::shared_ptr<cuda::ChunkHandle>> handles; // Of the key's own chunks.
    std::vector<Entry> stale; // Other memory, or a pool pointer that is on its way out.
};

} // namespace

Cache::Cache(const Settings& settings)
    : timeout_(settings.channel.timeout), longest_close_(settings.longest_close),
      has_own_limits_(settings.max_regions || settings.max_bytes), table_(settings),
      reclaimer_(table_, pools_), dead_legacy_(settings.reclaim_threshold, table_, reclaimer_)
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
    RegionTable::Claim claim(table_, key);
    try {
        if (table_.bind_or_claim(*lease, claim, timeout_)) {
            count(Counter::cache_hits);
            lease->region().view_for(context);
        } else {
            count(Counter::cache_misses);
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
    const Ack ack = std::make_shared<Acknowledgement>(owner, header.sequence);
    switch (header.type) {
    case peer::Type::freed:
        dispose(table_.revoke(*owner->peer(), notice.items), header.value, ack);
        break;
    case peer::Type::voided:
        reclaimer_.drain(table_.void_keys(*owner->peer(), header.value), ack);
        break;
    case peer::Type::pressure:
        dead_legacy_.on_pressure(header.gpu, header.value);
        break;
    default:
        owner->refuse(peer::Refusal::garbled);
    }
}

void Cache::on_owner_ended(const peer::Identity& owner)
{
    table_.mark_unwatched(owner); // In case the rest fails.
    or_take_stock([&] {
        dispose(table_.revoke_owner(owner));
        dead_legacy_.on_owner_ended(owner);
    });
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
    const auto watch = std::make_shared<Watch>(owner.connection(), key, items);
    // The driver itself refuses a stale legacy handle, so there the owner's answer can come later.
    if (key.kind != Kind::legacy) {
        watch->confirm(timeout_);
    }
    const Neighbours neighbours(table_.overlapping(key), key, items);
    displace_stale(key, neighbours.stale, *watch, context);

    const auto map = [&] {
        auto mapping = key.kind == Kind::legacy ? map_legacy(key)
                       : key.kind == Kind::vmm  ? map_vmm(owner, items, neighbours.handles)
                                                : pools_.map(owner, key);
        auto mapped = std::make_shared<Region>(key, items, watch, std::move(mapping));
        mapped->view_for(context);
        return mapped;
    };
    std::shared_ptr<Region> region;
    try {
        region = map();
    } catch (const Error& error) {
        // The memory may have been freed since the owner last answered.
        Watch(owner.connection(), key, items).confirm(timeout_);
        // Dead mappings may be what the driver lacks room for.
        if (error.status() != Status::driver_error || !close_dead_legacy(context)) {
            throw;
        }
        region = map();
    }
    watch->confirm(timeout_);
    table_.publish(claim, region, lease);
    if (owner.is_out_of_reach()) {
        fallbacks.report_unreachable_owner();
    }
    or_take_stock([&] { make_room_for(*region, context); });
}

void Cache::displace_stale(const Key& key, const std::vector<Entry>& stale, Watch& watch,
                           const cuda::Context& context)
{
    // These were freed unseen, unless it is the key that is out of date.
    std::vector<Item> unseen;
    for (const Entry& entry : stale) {
        if (entry.region->is_revoked(entry.piece)) {
            continue;
        }
        if (!watch.confirm(timeout_) && entry.item().id > key.grant.newest) {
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
        close_dead_legacy(context);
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
        close_dead_legacy(context);
    }
    dead_legacy_.on_surplus();
}

bool Cache::close_dead_legacy(const cuda::Context& context) noexcept
{
    bool closed_any = false;
    or_take_stock([&] { closed_any = dead_legacy_.close_all_in(context); });
    return closed_any;
}

void Cache::dispose(std::vector<Revoked> revoked, uint64_t free_memory, const Ack& ack)
{
    std::erase_if(revoked, [&](const Revoked& each) {
        if (each.region->kind() != Kind::legacy) {
            return false;
        }
        dead_legacy_.add(each.region, free_memory, ack);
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
    return dead_legacy_.poll_pressure();
}

} // namespace ipcx::memory
