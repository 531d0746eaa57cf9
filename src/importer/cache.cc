#include "importer/cache.h"

#include "cuda/device.h"
#include "cuda/trace.h"
#include "importer/mapping/legacy.h"
#include "util/counters.h"
#include "util/log.h"

#include <algorithm>

namespace ipcx::importer {
namespace {

using Entry = RegionIndex::Entry;

// The driver refuses most stale legacy handles, and otherwise a notice follows. But an exporter has
// to know of a large mapping before it can free the memory, and of this process before either dies.
Subscription::Confirmation confirmation_for(const PackedRkey& key, const ExporterClient& exporter)
{
    const bool is_small_legacy =
        key.handle_type == HandleType::legacy && key.token.span.length < least_large_allocation;
    return is_small_legacy && exporter.connection() && exporter.connection()->was_heard_from()
               ? Subscription::Confirmation::not_wanted
               : Subscription::Confirmation::wanted;
}

// What is not closed stays queued in the table, also if there is no memory to list it.
template <typename List>
void try_close_each(RegionTable& table, List list_regions) noexcept
{
    try {
        for (const RegionPtr& region : list_regions()) {
            table.try_close(region);
        }
    } catch (...) {
        IPCX_LOG(debug, "closing mappings later: %s", current_error().what());
    }
}

} // namespace

Cache::Cache(const CacheSettings& settings, const channel::Identity& self, Duration timeout)
    : self_(self), timeout_(timeout), has_own_limits_(settings.max_regions || settings.max_bytes),
      keeps_unused_(settings.keeps_unused_mappings), table_(settings, self),
      deferred_close_(settings, table_), reclaimer_(table_, deferred_close_, pools_)
{
}

void Cache::bind(Binding& binding, const PackedRkey& key, const cuda::Context& context,
                 channel::Channel& channel, Fallbacks& fallbacks, ImportTime time)
{
    RegionTable::PendingImport pending(table_, key);
    try {
        const bool is_mapped = table_.bind_if_mapped(binding, key);
        const auto looks_safe = [&] {
            return cuda::find_device(key.gpu) != cuda::no_device &&
                   may_reach(context.device, key.gpu) && client_for(channel, key).greet();
        };
        if (!is_mapped && time != ImportTime::now &&
            failures_.is_safe_to_postpone(key, context.device, std::cref(looks_safe))) {
            binding.status = Status::unmapped;
            return;
        }
        if (is_mapped || table_.bind_or_begin(binding, pending, timeout_)) {
            count(Counter::cache_hits);
            binding.region->mapping_for(context);
            return;
        }
        count(Counter::cache_misses);
        failures_.check(key, context.device);
        require_peer_access(context.device, key.gpu);
        ExporterClient exporter = client_for(channel, key);
        import(binding, key, context, exporter, pending);
        if (exporter.is_out_of_reach()) {
            fallbacks.report_unreachable_owner();
        }
    } catch (...) {
        pass_on_news();
        if (key.handle_type == HandleType::pool) {
            pools_.sweep(Duration::zero());
        }
        const Status status = current_error().status();
        if (status != Status::freed && status != Status::peer_gone) {
            throw;
        }
        // Staging would have the exporter copy from memory that is not there, and abort.
        binding.status = status;
    }
}

void Cache::unbind(Binding& binding, bool has_lent_pointer) noexcept
{
    if (!binding.region) {
        return;
    }
    if (has_lent_pointer) {
        binding.region->return_pointer();
        reclaimer_.wake();
    }
    table_.unbind(binding);
    pass_on_news();
    // Without its cache, UCX's own cuda_ipc closes after each transfer too.
    if (!keeps_unused_) {
        close_deferred(nullptr);
    }
}

void Cache::invalidate_own(uint64_t memh_id) noexcept
{
    try {
        const std::vector<RegionPtr> regions = table_.invalidate_keys(self_, memh_id);
        Region::Drain drain{};
        for (const Time deadline = Clock::now() + timeout_;
             !regions.empty() && !regions.front()->has_drained(drain) && Clock::now() < deadline;) {
            std::this_thread::yield();
        }
    } catch (...) {
        IPCX_LOG(warn, "a worker may go on using an invalidated key: %s", current_error().what());
    }
}

void Cache::on_notice(const std::shared_ptr<channel::Connection>& exporter,
                      const channel::Message& notice)
{
    const channel::Header& header = notice.header;
    const channel::Identity identity = *exporter->peer();
    const Ack ack = std::make_shared<Acknowledgement>(
        [exporter, sequence = header.sequence] { exporter->reply(sequence); });
    switch (header.type) {
    case channel::Type::freed:
        table_.invalidate(identity, notice.chunks, ack);
        pass_on_news();
        if (deferred_close_.note_freed(header.gpu, identity, header.value)) {
            reclaimer_.wake();
        }
        break;
    case channel::Type::invalidated:
        reclaimer_.drain(table_.invalidate_keys(identity, header.value), ack);
        break;
    case channel::Type::out_of_memory:
        on_out_of_memory(header.gpu, ack);
        break;
    default:
        exporter->refuse(channel::Refusal::garbled);
    }
}

std::shared_ptr<const Generations> Cache::generations_of(const channel::Identity& exporter) noexcept
{
    const Lock lock(generations_lock_);
    const auto known = generations_.find(exporter);
    return known != generations_.end() ? known->second : nullptr;
}

std::shared_ptr<const Generations> Cache::fetch_generations(channel::Channel& channel,
                                                            const PackedRkey& key)
{
    if (auto known = generations_of(key.exporter)) {
        return known;
    }
    const auto fetched =
        std::make_shared<Generations>(client_for(channel, key).share_generations());
    const Lock lock(generations_lock_);
    return generations_.try_emplace(key.exporter, fetched).first->second;
}

void Cache::on_exporter_ended(const channel::Identity& exporter) noexcept
{
    {
        const Lock lock(generations_lock_);
        generations_.erase(exporter);
    }
    failures_.forget(exporter);
    deferred_close_.forget(exporter);
    table_.invalidate_exporter(exporter);
    pass_on_news();
}

void Cache::on_connection_lost(const channel::Identity& exporter) noexcept
{
    table_.mark_unsubscribed(exporter);
    pass_on_news();
}

void Cache::close_deferred(const cuda::Context* context) noexcept
{
    if (!has_deferred()) {
        return;
    }
    try_close_each(table_, [&] { return table_.deferred_in(context); });
    deferred_close_.forget_closed();
    pass_on_news();
}

bool Cache::on_out_of_memory(const cuda::Uuid& gpu, const Ack& ack)
{
    const bool has_any = deferred_close_.on_out_of_memory(gpu, ack);
    if (has_any) {
        reclaimer_.wake();
    }
    return has_any;
}

void Cache::prepare_exit()
{
    reclaimer_.pause(Clock::now() + timeout_);
}

void Cache::shut_down() noexcept
{
    try {
        reclaimer_.stop();
        table_.invalidate_all();
        const std::vector<RegionPtr> regions = table_.closing();
        close_all(regions);
        for (const RegionPtr& region : regions) {
            if (!region->is_closed()) {
                IPCX_LOG(warn, "%s; leaked a mapping of %" PRIu64 " bytes of a peer's memory",
                         region->has_lent_pointers() ? "a key with a pointer is still open"
                                                     : "a copy has not ended",
                         region->span().length);
                region->abandon();
            }
        }
    } catch (...) {
        IPCX_LOG(warn, "%s; leaked mappings of peers' memory", current_error().what());
    }
}

void Cache::close_all(const std::vector<RegionPtr>& regions) noexcept
{
    const Time deadline = Clock::now() + timeout_;
    for (const RegionPtr& region : regions) {
        reclaimer_.close_now(region, deadline);
    }
    pools_.sweep(Duration::zero());
    deferred_close_.forget_closed();
    pass_on_news();
}

void Cache::import(Binding& binding, const PackedRkey& key, const cuda::Context& context,
                   ExporterClient& exporter, RegionTable::PendingImport& pending)
{
    const cuda::TraceRange range("ipcx import");
    reclaimer_.start();
    const ImportScope scope(key.handle_type, context);

    const std::vector<Chunk>& chunks = pending.expect(exporter.chunks());
    const auto subscription = std::make_shared<Subscription>(exporter.connection(), key, chunks,
                                                             confirmation_for(key, exporter));
    if (key.handle_type != HandleType::legacy) {
        subscription->confirm(timeout_);
    }
    displace_stale(key, chunks, context);

    RegionPtr region;
    try {
        auto mapping = key.handle_type == HandleType::legacy ? map_legacy(key)
                       : key.handle_type == HandleType::vmm
                           ? reservations_.map(exporter, key, chunks, [&] { pending.check(); })
                           : pools_.map(exporter, key);
        region = std::make_shared<CachedRegion>(key, chunks, subscription, std::move(mapping));
        region->mapping_for(context);
    } catch (const Error& error) {
        // The memory may have been freed since the exporter last replied.
        Subscription(exporter.connection(), key, chunks).confirm(timeout_);
        if (error.status() == Status::driver_error) {
            failures_.note_failure(key, context.device, error);
        }
        throw;
    }
    failures_.note_success(key, context.device, exporter.connection() != nullptr);
    subscription->confirm(timeout_);
    table_.publish(pending, region, binding);
    IPCX_LOG(debug, "imported " IPCX_SPAN_FORMAT " (%s) of peer %s for GPU %d",
             IPCX_SPAN_ARGUMENTS(region->span()), name_of(key.handle_type),
             channel::IdentityText(key.exporter).c_str(), context.device);
    close_evicted(context);
}

// Gets rid of other memory at the key's addresses, and of a pool pointer that is being closed.
void Cache::displace_stale(const PackedRkey& key, const std::vector<Chunk>& chunks,
                           const cuda::Context& context)
{
    std::vector<Entry> stale = table_.overlapping(key);
    std::erase_if(stale, [&](const Entry& entry) {
        return key.handle_type != HandleType::pool && contains(chunks, entry.chunk());
    });

    // No notice has come of these frees, unless it is the key that is out of date.
    std::vector<Chunk> freed;
    for (const Entry& entry : stale) {
        if (!entry.region->is_valid(entry.index)) {
            continue;
        }
        if (entry.chunk().buffer_id > key.token.newest) {
            throw Error(Status::freed, "newer memory lies at the key's address");
        }
        freed.push_back(entry.chunk());
    }
    if (!freed.empty()) {
        table_.invalidate(key.exporter, freed, nullptr);
        pass_on_news();
    }

    bool reuses_legacy = false;
    for (const Entry& entry : stale) {
        reuses_legacy = reuses_legacy || entry.region->handle_type() == HandleType::legacy;
        // Importing a pool's address again would return the old import, for both to free.
        if (entry.region->handle_type() == HandleType::pool &&
            !reclaimer_.close_now(entry.region, Clock::now() + timeout_)) {
            throw Error(Status::timed_out, "an earlier allocation at its address is still in use");
        }
    }
    // UCX's own cuda_ipc closes here too, so a program that works with it can bear the wait.
    if (reuses_legacy && key.handle_type == HandleType::legacy) {
        close_deferred(&context);
    }
}

// On the importing thread, so that the limits hold by the time that the key is unpacked.
void Cache::close_evicted(const cuda::Context& context) noexcept
{
    if (table_.consume_wakeup()) {
        try_close_each(table_, [&] { return table_.due(cuda::no_device); });
        reclaimer_.wake();
    }
    // With limits of the user's own, UCX's cuda_ipc would close here as well.
    if (has_own_limits_ && table_.is_over_limit()) {
        close_deferred(&context);
    }
}

void Cache::pass_on_news() noexcept
{
    if (table_.consume_wakeup()) {
        reclaimer_.wake();
    }
}

PeerInUse::PeerInUse(Cache& cache, const channel::Identity& peer) : cache_(cache), peer_(peer)
{
    cache_.table_.add_user(peer_);
}

PeerInUse::~PeerInUse()
{
    try {
        const std::vector<RegionPtr> regions = cache_.table_.remove_user(peer_);
        if (!regions.empty()) {
            cache_.close_all(regions);
        }
    } catch (...) {
        IPCX_LOG(debug, "closing a peer's mappings later: %s", current_error().what());
    }
}

} // namespace ipcx::importer
