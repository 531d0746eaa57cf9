#include "exporter/subscribers.h"

#include "cuda/pool.h"
#include "util/log.h"
#include "util/status.h"

#include <algorithm>

namespace ipcx::exporter {
namespace {

using channel::Message;

Message invalidation_notice(uint64_t memh)
{
    Message notice(channel::Type::invalidated);
    notice.header.value = memh;
    return notice;
}

bool is_gone(const Chunk& chunk)
{
    return cuda::allocation_at(chunk.span.start).id != chunk.buffer_id;
}

} // namespace

// A step that fails may have lost notices. Without its connection, an importer knows that it hears
// of no more frees, and closes each mapping once no key uses it.
template <typename Step>
void Subscribers::or_refuse_importers(Step step)
{
    try {
        step();
    } catch (...) {
        const Lock lock(mutex_);
        for (const Importer& importer : importers_) {
            importer->refuse(channel::Refusal::overloaded);
        }
        throw;
    }
}

template <typename Predicate>
void Subscribers::announce(Span span, bool may_wait, Predicate is_freed)
{
    if (!has_any_) {
        return;
    }
    std::vector<channel::Reply> replies;
    or_refuse_importers([&] {
        std::map<Importer, std::vector<Message>> notices;
        bool is_urgent = false;
        bool is_worth_waiting = false;
        const Lock lock(mutex_);
        for (auto entry = first_overlapping(span);
             entry != allocated_.end() && entry->first < span.end();) {
            if (!is_freed(entry->second)) {
                ++entry;
                continue;
            }
            Table::node_type node = allocated_.extract(entry++);
            const Subscribed& freed = node.mapped();
            // Waiting lets the program allocate VMM memory again at once. An importer that has
            // answered also knows of the freed legacy memory, should its own next allocation need
            // that. Pool memory stays in its pool anyway.
            const bool is_large = freed.chunk.span.length >= least_large_allocation;
            is_urgent = is_urgent || is_large || freed.handle_type != HandleType::legacy;
            is_worth_waiting = is_worth_waiting || freed.handle_type == HandleType::vmm ||
                               (freed.handle_type == HandleType::legacy && is_large);
            uint64_t& held = freed_bytes_[freed.gpu];
            if (freed.handle_type == HandleType::legacy && !freed.importers.empty()) {
                held += freed.chunk.span.length;
                node.key() = freed.chunk.buffer_id;
                freed_.insert(std::move(node));
            }
            for (const auto& [importer, subscriptions] : freed.importers) {
                std::vector<Message>& own = notices[importer];
                if (own.empty() || own.back().chunks.size() == channel::max_chunks_in_message) {
                    own.emplace_back(channel::Type::freed);
                }
                own.back().chunks.push_back(freed.chunk);
                own.back().header.gpu = freed.gpu;
                own.back().header.value = held;
            }
        }
        for (auto& [importer, own] : notices) {
            for (Message& notice : own) {
                if (may_wait && is_worth_waiting) {
                    replies.push_back(importer->request(std::move(notice)));
                } else if (is_urgent) {
                    importer->send(std::move(notice));
                } else {
                    importer->send_later(std::move(notice));
                }
            }
        }
    });
    if (!replies.empty()) {
        wait_for(replies, Clock::now() + timeout_);
    }
}

void Subscribers::add_importer(const Importer& importer)
{
    const Lock lock(mutex_);
    importers_.insert(importer);
    for (const uint64_t memh : invalidated_) {
        importer->send(invalidation_notice(memh));
    }
}

void Subscribers::forget(const channel::Connection& importer)
{
    const Lock lock(mutex_);
    const auto known = std::ranges::find(importers_, &importer, &Importer::get);
    if (known == importers_.end()) {
        return;
    }
    for (Table* const table : {&allocated_, &freed_}) {
        for (auto entry = table->begin(); entry != table->end();) {
            entry->second.importers.erase(*known);
            entry = erase_if_unsubscribed(*table, entry);
        }
    }
    importers_.erase(known);
}

void Subscribers::record(const Chunk& chunk, HandleType handle_type, const cuda::Uuid& gpu)
{
    if (has(chunk)) {
        return;
    }
    announce(chunk.span, false,
             [&](const Subscribed& other) { return other.chunk.buffer_id < chunk.buffer_id; });
    has_any_ = true;
    const Lock lock(mutex_);
    if (first_overlapping(chunk.span) == allocated_.end()) {
        allocated_.emplace(chunk.span.start, Subscribed{chunk, handle_type, gpu});
    }
}

bool Subscribers::has(const Chunk& chunk)
{
    if (!has_any_) {
        return false;
    }
    const Lock lock(mutex_);
    return find(chunk) != nullptr;
}

bool Subscribers::add(const Importer& importer, const Chunk& chunk, bool is_allocated)
{
    const Lock lock(mutex_);
    Subscribed* const subscribed = find(chunk);
    if (subscribed == nullptr || !(is_allocated || subscribed->is_kept)) {
        return false;
    }
    ++subscribed->importers[importer];
    return true;
}

void Subscribers::remove(const Importer& importer, const Chunk& chunk)
{
    const Lock lock(mutex_);
    const bool is_allocated = find(chunk) != nullptr;
    Table& table = is_allocated ? allocated_ : freed_;
    const auto entry = table.find(is_allocated ? chunk.span.start : chunk.buffer_id);
    if (entry == table.end()) {
        return;
    }
    auto& importers = entry->second.importers;
    if (const auto subscriptions = importers.find(importer);
        subscriptions != importers.end() && --subscriptions->second == 0) {
        importers.erase(subscriptions);
    }
    erase_if_unsubscribed(table, entry);
}

void Subscribers::keep_until_announced(const cuda::Allocation& allocation)
{
    const Chunk chunk{allocation.span, allocation.id};
    Lock lock(mutex_);
    Subscribed* subscribed = find(chunk);
    if (subscribed == nullptr) {
        return;
    }
    subscribed->is_kept = true;
    // Now, because the program may destroy the pool next. A fabric handle is in the key.
    if (subscribed->handle_type != HandleType::pool || !allocation.has_descriptor_type) {
        return;
    }
    std::erase_if(kept_pools_, [](const auto& entry) { return entry.second.expired(); });
    PoolHandle pool = kept_pools_[allocation.pool].lock();
    if (!pool) {
        // The driver may make this call wait for a host function, which needs the lock.
        lock.unlock();
        pool = std::make_shared<cuda::Shareable>(
            cuda::export_pool(allocation.pool, cuda::ShareableType::descriptor));
        lock.lock();
        kept_pools_[allocation.pool] = pool;
    }
    if (subscribed = find(chunk); subscribed != nullptr) {
        subscribed->pool = std::move(pool);
    }
}

Subscribers::PoolHandle Subscribers::kept_pool_of(const Chunk& chunk)
{
    const Lock lock(mutex_);
    const Subscribed* const subscribed = find(chunk);
    return subscribed != nullptr ? subscribed->pool : nullptr;
}

void Subscribers::announce_free(const Chunk& chunk, bool may_wait)
{
    announce(chunk.span, may_wait,
             [&](const Subscribed& other) { return other.chunk.buffer_id <= chunk.buffer_id; });
}

void Subscribers::announce_unmap(Span span)
{
    // Another thread may have mapped a new chunk there since.
    announce(span, true, [](const Subscribed& each) { return is_gone(each.chunk); });
}

bool Subscribers::may_have_any()
{
    const Lock lock(mutex_);
    return !importers_.empty() && !allocated_.empty();
}

std::vector<Chunk> Subscribers::list(uint64_t from_address, size_t limit)
{
    std::vector<Chunk> chunks;
    const Lock lock(mutex_);
    for (auto entry = allocated_.lower_bound(from_address);
         entry != allocated_.end() && chunks.size() < limit; ++entry) {
        chunks.push_back(entry->second.chunk);
    }
    return chunks;
}

void Subscribers::announce_unreported_free(const Chunk& chunk)
{
    announce(chunk.span, false, [&](const Subscribed& each) {
        return each.chunk == chunk && !each.is_kept && is_gone(chunk);
    });
}

void Subscribers::announce_invalidation(uint64_t memh)
{
    std::vector<channel::Reply> replies;
    {
        const Lock lock(mutex_);
        invalidated_.add(memh);
        for (const Importer& importer : importers_) {
            replies.push_back(importer->request(invalidation_notice(memh)));
        }
    }
    wait_for(replies, Clock::now() + timeout_);
}

uint64_t Subscribers::freed_bytes_on(const cuda::Uuid& gpu)
{
    if (!has_any_) {
        return 0;
    }
    const Lock lock(mutex_);
    const auto known = freed_bytes_.find(gpu);
    return known != freed_bytes_.end() ? known->second : 0;
}

std::vector<channel::Reply> Subscribers::announce_out_of_memory(const cuda::Uuid& gpu)
{
    const Lock lock(mutex_);
    std::set<Importer> holders;
    for (const auto& [id, freed] : freed_) {
        for (const auto& [importer, subscriptions] : freed.importers) {
            if (freed.gpu == gpu) {
                holders.insert(importer);
            }
        }
    }
    std::vector<channel::Reply> replies;
    for (const Importer& importer : holders) {
        Message notice(channel::Type::out_of_memory);
        notice.header.gpu = gpu;
        replies.push_back(importer->request(std::move(notice)));
    }
    return replies;
}

void Subscribers::wait_for(std::vector<channel::Reply>& replies, Time deadline)
{
    for (channel::Reply& reply : replies) {
        try {
            reply.wait(deadline, channel::IfStopped::give_up);
        } catch (const Error& error) {
            IPCX_LOG(debug, "going on without an importer: %s", error.what());
        }
    }
}

Subscribers::Subscribed* Subscribers::find(const Chunk& chunk)
{
    const auto entry = allocated_.find(chunk.span.start);
    return entry != allocated_.end() && entry->second.chunk == chunk ? &entry->second : nullptr;
}

Subscribers::Table::iterator Subscribers::first_overlapping(Span span)
{
    auto entry = allocated_.upper_bound(span.start);
    if (entry != allocated_.begin() && std::prev(entry)->second.chunk.span.overlaps(span)) {
        return std::prev(entry);
    }
    return entry != allocated_.end() && entry->first < span.end() ? entry : allocated_.end();
}

// Other memory than VMM chunks is recorded when its key is packed, and stays until it is freed.
Subscribers::Table::iterator Subscribers::erase_if_unsubscribed(Table& table, Table::iterator entry)
{
    const Subscribed& subscribed = entry->second;
    const bool is_freed = &table == &freed_;
    if (!subscribed.importers.empty() || !(is_freed || subscribed.handle_type == HandleType::vmm)) {
        return std::next(entry);
    }
    if (is_freed) {
        freed_bytes_.at(subscribed.gpu) -= subscribed.chunk.span.length;
    }
    return table.erase(entry);
}

} // namespace ipcx::exporter
