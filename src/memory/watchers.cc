#include "memory/watchers.h"

#include "cuda/context.h"
#include "cuda/device.h"
#include "memory/settings.h"
#include "util/log.h"
#include "util/status.h"

#include <algorithm>

namespace ipcx::memory {
namespace {

using cuda::Allocator;
using peer::Message;

Message void_notice(uint64_t registration)
{
    Message notice(peer::Type::voided);
    notice.header.value = registration;
    return notice;
}

// Importers weigh dead legacy mappings against the free memory of a GPU that they may not see.
uint64_t free_memory_beside(const cuda::Allocation& allocation)
{
    try {
        if (allocation.allocator == Allocator::legacy) {
            const cuda::ContextScope scope(cuda::Context::from_handle(allocation.context));
            return cuda::free_memory();
        }
    } catch (const Error& error) {
        IPCX_LOG(debug, "free memory is unknown: %s", error.what());
    }
    return unlimited;
}

// Waiting lets the program allocate the memory again at once. Pool memory stays in its pool anyway,
// and a legacy mapping that is small beside the free memory is in nobody's way.
bool is_worth_waiting_for(const cuda::Allocation& allocation, uint64_t free_memory)
{
    return allocation.allocator == Allocator::vmm ||
           (allocation.allocator == Allocator::legacy && allocation.span.length > free_memory / 64);
}

} // namespace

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
    for (auto entry = watched_.begin(); entry != watched_.end();) {
        entry->second.importers.erase(*known);
        entry = entry->second.importers.empty() ? watched_.erase(entry) : std::next(entry);
    }
    importers_.erase(known);
}

void Watchers::add(const Importer& importer, const cuda::Allocation& allocation)
{
    ever_watched_ = true;
    or_refuse_importers([&] {
        std::vector<Watched> freed_unseen;
        std::unique_lock lock(mutex_);
        auto entry = watched_.find(allocation.span.start);
        if (entry == watched_.end() || entry->second.allocation.id != allocation.id) {
            freed_unseen = take_overlapping(allocation.span);
            entry = watched_.emplace(allocation.span.start, Watched{allocation, {}}).first;
        }
        ++entry->second.importers[importer];
        lock.unlock();
        send_notices(freed_unseen, [] { return false; });
    });
}

void Watchers::remove(const Importer& importer, const peer::Item& item)
{
    const std::lock_guard lock(mutex_);
    const auto entry = watched_.find(item.span.start);
    if (entry == watched_.end() || entry->second.allocation.id != item.id) {
        return;
    }
    auto& importers = entry->second.importers;
    if (const auto watches = importers.find(importer);
        watches != importers.end() && --watches->second == 0) {
        importers.erase(watches);
    }
    if (importers.empty()) {
        watched_.erase(entry);
    }
}

void Watchers::announce_free(Span freed, bool (*may_wait)())
{
    if (!ever_watched_) {
        return;
    }
    or_refuse_importers([&] {
        std::unique_lock lock(mutex_);
        const auto first = first_overlapping(freed);
        // A free that does not name the start of an allocation is going to fail.
        if (first == watched_.end() || first->first < freed.start) {
            return;
        }
        const std::vector<Watched> gone = take_overlapping(freed);
        lock.unlock();
        send_notices(gone, may_wait);
    });
}

void Watchers::announce_void(uint64_t registration, Span span)
{
    std::vector<peer::Reply> replies;
    {
        const std::lock_guard lock(mutex_);
        voided_.add(registration);
        std::set<Importer> affected;
        for (auto entry = first_overlapping(span);
             entry != watched_.end() && entry->first < span.end(); ++entry) {
            for (const auto& [importer, watches] : entry->second.importers) {
                affected.insert(importer);
            }
        }
        for (const Importer& importer : importers_) {
            if (affected.contains(importer)) {
                replies.push_back(importer->ask(void_notice(registration)));
            } else {
                importer->tell(void_notice(registration));
            }
        }
    }
    wait_for(replies);
}

Watchers::Table::iterator Watchers::first_overlapping(Span span)
{
    auto entry = watched_.upper_bound(span.start);
    if (entry != watched_.begin() && std::prev(entry)->second.allocation.span.overlaps(span)) {
        return std::prev(entry);
    }
    return entry != watched_.end() && entry->first < span.end() ? entry : watched_.end();
}

std::vector<Watchers::Watched> Watchers::take_overlapping(Span span)
{
    std::vector<Watched> taken;
    for (auto entry = first_overlapping(span); entry != watched_.end() && entry->first < span.end();
         entry = watched_.erase(entry)) {
        taken.push_back(std::move(entry->second));
    }
    return taken;
}

void Watchers::send_notices(const std::vector<Watched>& freed, bool (*may_wait)()) const
{
    if (freed.empty()) {
        return;
    }
    std::map<Importer, std::vector<peer::Item>> items_of;
    for (const Watched& watched : freed) {
        for (const auto& [importer, watches] : watched.importers) {
            items_of[importer].push_back({watched.allocation.span, watched.allocation.id});
        }
    }

    const uint64_t free_memory = free_memory_beside(freed.front().allocation);
    const bool wait = is_worth_waiting_for(freed.front().allocation, free_memory) && may_wait();
    std::vector<peer::Reply> replies;
    for (const auto& [importer, items] : items_of) {
        for (size_t sent = 0; sent < items.size(); sent += peer::max_items) {
            const auto part =
                std::span(items).subspan(sent, std::min(peer::max_items, items.size() - sent));
            Message notice(peer::Type::freed);
            notice.header.value = free_memory;
            notice.items.assign(part.begin(), part.end());
            if (wait) {
                replies.push_back(importer->ask(std::move(notice)));
            } else {
                importer->tell(std::move(notice));
            }
        }
    }
    wait_for(replies);
}

void Watchers::wait_for(std::vector<peer::Reply>& replies) const
{
    const Time deadline = Clock::now() + patience_;
    for (peer::Reply& reply : replies) {
        try {
            reply.wait(deadline);
        } catch (const Error& error) {
            IPCX_LOG(debug, "going on without an importer: %s", error.what());
        }
    }
}

} // namespace ipcx::memory
