#include "memory/watchers.h"

#include "cuda/pool.h"
#include "memory/settings.h"
#include "util/log.h"
#include "util/status.h"

#include <algorithm>

namespace ipcx::memory {
namespace {

using peer::Message;

Message void_notice(uint64_t registration)
{
    Message notice(peer::Type::voided);
    notice.header.value = registration;
    return notice;
}

} // namespace

// A step that fails may have lost notices. Without its connection, an importer knows that it hears
// of no more frees, and closes each mapping once no key uses it.
template <typename Step>
void Watchers::or_refuse_importers(Step step)
{
    try {
        step();
    } catch (...) {
        const std::lock_guard lock(mutex_);
        for (const Importer& importer : importers_) {
            importer->refuse(peer::Refusal::overloaded);
        }
        throw;
    }
}

template <typename Predicate>
void Watchers::announce(Span span, bool may_wait, Predicate is_freed)
{
    if (!has_any_) {
        return;
    }
    std::vector<peer::Reply> replies;
    or_refuse_importers([&] {
        std::map<Importer, std::vector<Message>> notices;
        bool is_urgent = false;
        bool is_worth_waiting = false;
        const std::lock_guard lock(mutex_);
        for (auto entry = first_overlapping(span);
             entry != allocated_.end() && entry->first < span.end();) {
            if (!is_freed(entry->second.item)) {
                ++entry;
                continue;
            }
            Table::node_type node = allocated_.extract(entry++);
            const Watched& freed = node.mapped();
            // Waiting lets the program allocate the memory again at once. Pool memory stays in its
            // pool anyway.
            const bool is_large = freed.item.span.length >= least_large_allocation;
            is_urgent = is_urgent || is_large || freed.kind != Kind::legacy;
            is_worth_waiting = is_worth_waiting || freed.kind == Kind::vmm ||
                               (freed.kind == Kind::legacy && is_large);
            uint64_t& held = freed_bytes_[freed.gpu];
            if (freed.kind == Kind::legacy && !freed.importers.empty()) {
                held += freed.item.span.length;
                node.key() = freed.item.id;
                freed_.insert(std::move(node));
            }
            for (const auto& [importer, watches] : freed.importers) {
                std::vector<Message>& own = notices[importer];
                if (own.empty() || own.back().items.size() == peer::max_items) {
                    own.emplace_back(peer::Type::freed);
                }
                own.back().items.push_back(freed.item);
                own.back().header.gpu = freed.gpu;
                own.back().header.value = held;
            }
        }
        for (auto& [importer, own] : notices) {
            for (Message& notice : own) {
                if (may_wait && is_worth_waiting) {
                    replies.push_back(importer->ask(std::move(notice)));
                } else if (is_urgent) {
                    importer->tell(std::move(notice));
                } else {
                    importer->tell_later(std::move(notice));
                }
            }
        }
    });
    if (!replies.empty()) {
        wait_for(replies, Clock::now() + timeout_);
    }
}

void Watchers::welcome(const Importer& importer)
{
    const std::lock_guard lock(mutex_);
    importers_.insert(importer);
    for (const uint64_t registration : voided_) {
        importer->tell(void_notice(registration));
    }
}

void Watchers::forget(const peer::Connection& importer)
{
    const std::lock_guard lock(mutex_);
    const auto known = std::ranges::find(importers_, &importer, &Importer::get);
    if (known == importers_.end()) {
        return;
    }
    for (Table* const table : {&allocated_, &freed_}) {
        for (auto entry = table->begin(); entry != table->end();) {
            entry->second.importers.erase(*known);
            entry = erase_if_unwatched(*table, entry);
        }
    }
    importers_.erase(known);
}

void Watchers::record(const Item& item, Kind kind, const cuda::Uuid& gpu)
{
    if (has(item)) {
        return;
    }
    announce(item.span, false, [&](const Item& other) { return other.id < item.id; });
    has_any_ = true;
    const std::lock_guard lock(mutex_);
    if (first_overlapping(item.span) == allocated_.end()) {
        allocated_.emplace(item.span.start, Watched{item, kind, gpu});
    }
}

bool Watchers::has(const Item& item)
{
    if (!has_any_) {
        return false;
    }
    const std::lock_guard lock(mutex_);
    return find(item) != nullptr;
}

bool Watchers::add(const Importer& importer, const Item& item, bool is_allocated)
{
    const std::lock_guard lock(mutex_);
    Watched* const watched = find(item);
    if (watched == nullptr || !(is_allocated || watched->is_kept)) {
        return false;
    }
    ++watched->importers[importer];
    return true;
}

void Watchers::remove(const Importer& importer, const Item& item)
{
    const std::lock_guard lock(mutex_);
    const bool is_allocated = find(item) != nullptr;
    Table& table = is_allocated ? allocated_ : freed_;
    const auto entry = table.find(is_allocated ? item.span.start : item.id);
    if (entry == table.end()) {
        return;
    }
    auto& importers = entry->second.importers;
    if (const auto watches = importers.find(importer);
        watches != importers.end() && --watches->second == 0) {
        importers.erase(watches);
    }
    erase_if_unwatched(table, entry);
}

void Watchers::keep_until_announced(const cuda::Allocation& allocation)
{
    const std::lock_guard lock(mutex_);
    Watched* const watched = find({allocation.span, allocation.id});
    if (watched == nullptr) {
        return;
    }
    watched->is_kept = true;
    // Now, because the program may destroy the pool next. A fabric handle is in the key.
    if (watched->kind == Kind::pool && allocation.has_descriptor_type) {
        std::erase_if(kept_pools_, [](const auto& entry) { return entry.second.expired(); });
        auto& known = kept_pools_[allocation.pool];
        if (watched->pool = known.lock(); !watched->pool) {
            known = watched->pool = std::make_shared<cuda::Shareable>(
                cuda::export_pool(allocation.pool, cuda::HandleType::descriptor));
        }
    }
}

Watchers::PoolHandle Watchers::kept_pool_of(const Item& item)
{
    const std::lock_guard lock(mutex_);
    const Watched* const watched = find(item);
    return watched != nullptr ? watched->pool : nullptr;
}

void Watchers::announce_free(const Item& item, bool may_wait)
{
    announce(item.span, may_wait, [&](const Item& other) { return other.id <= item.id; });
}

void Watchers::announce_unmap(Span span)
{
    // Another thread may have mapped a new chunk there since.
    announce(span, true, [](const Item& chunk) {
        return cuda::allocation_at(chunk.span.start).id != chunk.id;
    });
}

void Watchers::announce_void(uint64_t registration)
{
    std::vector<peer::Reply> replies;
    {
        const std::lock_guard lock(mutex_);
        voided_.add(registration);
        for (const Importer& importer : importers_) {
            replies.push_back(importer->ask(void_notice(registration)));
        }
    }
    wait_for(replies, Clock::now() + timeout_);
}

std::vector<peer::Reply> Watchers::announce_out_of_memory(const cuda::Uuid& gpu)
{
    const std::lock_guard lock(mutex_);
    std::set<Importer> holders;
    for (const auto& [id, freed] : freed_) {
        for (const auto& [importer, watches] : freed.importers) {
            if (freed.gpu == gpu) {
                holders.insert(importer);
            }
        }
    }
    std::vector<peer::Reply> replies;
    for (const Importer& importer : holders) {
        Message notice(peer::Type::out_of_memory);
        notice.header.gpu = gpu;
        replies.push_back(importer->ask(std::move(notice)));
    }
    return replies;
}

void Watchers::wait_for(std::vector<peer::Reply>& replies, Time deadline)
{
    for (peer::Reply& reply : replies) {
        try {
            reply.wait(deadline, peer::IfStopped::give_up);
        } catch (const Error& error) {
            IPCX_LOG(debug, "going on without an importer: %s", error.what());
        }
    }
}

Watchers::Watched* Watchers::find(const Item& item)
{
    const auto entry = allocated_.find(item.span.start);
    return entry != allocated_.end() && entry->second.item == item ? &entry->second : nullptr;
}

Watchers::Table::iterator Watchers::first_overlapping(Span span)
{
    auto entry = allocated_.upper_bound(span.start);
    if (entry != allocated_.begin() && std::prev(entry)->second.item.span.overlaps(span)) {
        return std::prev(entry);
    }
    return entry != allocated_.end() && entry->first < span.end() ? entry : allocated_.end();
}

// Other memory than VMM chunks is recorded when its key is packed, and stays until it is freed.
Watchers::Table::iterator Watchers::erase_if_unwatched(Table& table, Table::iterator entry)
{
    const Watched& watched = entry->second;
    const bool is_freed = &table == &freed_;
    if (!watched.importers.empty() || !(is_freed || watched.kind == Kind::vmm)) {
        return std::next(entry);
    }
    if (is_freed) {
        freed_bytes_.at(watched.gpu) -= watched.item.span.length;
    }
    return table.erase(entry);
}

} // namespace ipcx::memory
