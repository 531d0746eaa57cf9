#include "memory/exports.h"

#include "cuda/context.h"
#include "cuda/pool.h"
#include "cuda/vmm.h"
#include "util/log.h"

#include <fcntl.h>

namespace ipcx::memory {
namespace {

using cuda::Allocation;
using cuda::Allocator;
using cuda::HandleType;
using peer::Grant;
using peer::Message;
using peer::Type;

// Memory that was put there after the key was made has a newer id, and is not the caller's.
std::optional<Allocation> granted_at(const Grant& grant, uint64_t address)
{
    const Allocation allocation = cuda::allocation_at(address);
    if (allocation.allocator == Allocator::none || allocation.span.start != address ||
        !grant.span.contains(allocation.span) || allocation.id > grant.newest) {
        return std::nullopt;
    }
    return allocation;
}

Allocation require_granted(const Grant& grant, uint64_t address, Allocator allocator)
{
    const std::optional<Allocation> allocation = granted_at(grant, address);
    if (!allocation || allocation->allocator != allocator) {
        throw Error(Status::freed, "the memory has been freed");
    }
    return *allocation;
}

// A descriptor works wherever the channel does; a fabric handle needs IMEX at both ends.
HandleType best_type(const Allocation& allocation)
{
    return allocation.has_descriptor_type ? HandleType::descriptor : HandleType::fabric;
}

void attach(Message& reply, cuda::Shareable shareable)
{
    if (shareable.type == HandleType::fabric) {
        reply.fabric_handles.push_back(shareable.fabric);
    } else {
        reply.descriptors.push_back(std::move(shareable.descriptor));
    }
}

bool add_watch(Watchers& watchers, const Watchers::Importer& importer, const Grant& grant,
               const Item& item)
{
    if (!grant.span.contains(item.span) || item.id > grant.newest) {
        return false;
    }
    const Allocation there = cuda::allocation_at(item.span.start);
    const bool is_allocated = Item{there.span, there.id} == item;
    if (!is_allocated || there.allocator != Allocator::vmm) {
        return watchers.add(importer, item, is_allocated);
    }
    // Another importer's unwatch runs on this thread too, so only an unmap can come between.
    watchers.record(item, Kind::vmm, {});
    return watchers.add(importer, item, true) && cuda::allocation_at(item.span.start).id == item.id;
}

Message watch(Watchers& watchers, const Watchers::Importer& importer, const Message& request)
{
    Message gone(Type::freed);
    for (const Item& item : request.items) {
        if (!add_watch(watchers, importer, request.header.grant, item)) {
            gone.items.push_back(item);
        }
    }
    Message reply;
    if (!gone.items.empty()) {
        // The importer may have stopped waiting for the reply.
        importer->tell(std::move(gone));
        reply.header.answer = peer::Answer::gone;
    }
    return reply;
}

Message list_chunks(const Grant& grant, uint64_t from)
{
    Message reply;
    while (from < grant.span.end() && reply.items.size() < peer::max_items) {
        const Allocation chunk = require_granted(grant, from, Allocator::vmm);
        reply.items.push_back({chunk.span, chunk.id});
        from = chunk.span.end();
    }
    return reply;
}

// Answers for as many of the first chunks as share a handle type and can be had now.
Message export_chunks(const Grant& grant, const std::vector<Item>& wanted)
{
    Message reply;
    std::optional<HandleType> type;
    for (const Item& item : wanted) {
        const Allocation chunk = require_granted(grant, item.span.start, Allocator::vmm);
        if (reply.items.size() == peer::max_handles || (type && type != best_type(chunk))) {
            break;
        }
        type = best_type(chunk);
        try {
            attach(reply, cuda::export_chunk(chunk.span.start, *type));
        } catch (const Error&) {
            if (reply.items.empty()) {
                throw;
            }
            break; // Perhaps out of descriptors, which sending these will cure.
        }
        reply.items.push_back({chunk.span, chunk.id});
    }
    return reply;
}

Message export_pool(Watchers& watchers, const Grant& grant)
{
    Message reply;
    const Item item{grant.span, grant.newest};
    if (const Watchers::PoolHandle kept = watchers.kept_pool_of(item)) {
        reply.items.push_back(item);
        if (!reply.descriptors.emplace_back(fcntl(kept->descriptor.get(), F_DUPFD_CLOEXEC, 0))) {
            throw system_error(Status::no_memory, "fcntl");
        }
        return reply;
    }
    // A pool with no descriptor: the importer turns to the fabric handle in its key.
    if (watchers.has(item) && !granted_at(grant, grant.span.start)) {
        throw Error(Status::driver_error, "the driver knows the allocation no longer");
    }
    const Allocation allocation = require_granted(grant, grant.span.start, Allocator::pool);
    reply.items.push_back({allocation.span, allocation.id});
    attach(reply, cuda::export_pool(allocation.pool, best_type(allocation)));
    return reply;
}

Message perform(Watchers& watchers, const Watchers::Importer& importer, const Message& request)
{
    const peer::Header& header = request.header;
    switch (header.type) {
    case Type::watch:
        return watch(watchers, importer, request);
    case Type::list_chunks:
        return list_chunks(header.grant, header.value);
    case Type::export_chunks:
        return export_chunks(header.grant, request.items);
    case Type::export_pool:
        return export_pool(watchers, header.grant);
    case Type::unwatch:
        for (const Item& item : request.items) {
            watchers.remove(importer, item);
        }
        break;
    default:
        importer->refuse(peer::Refusal::garbled);
    }
    return Message();
}

} // namespace

void serve_request(const Credentials& credentials, Watchers& watchers,
                   const Watchers::Importer& importer, const Message& request)
{
    const peer::Header& header = request.header;
    if (header.grant.secret != secret_for(header.grant, credentials.secret)) {
        importer->refuse(peer::Refusal::wrong_secret);
        return;
    }
    if (importer->trust(header.sender)) {
        watchers.welcome(importer);
    }

    const cuda::CaptureGuard capture;
    Message reply;
    try {
        reply = perform(watchers, importer, request);
    } catch (const Error& error) {
        const bool freed = error.status() == Status::freed;
        IPCX_LOG_AT(freed ? log::Level::debug : log::Level::diag,
                    "cannot share " IPCX_SPAN_FORMAT " with a peer: %s",
                    IPCX_SPAN_ARGUMENTS(header.grant.span), error.what());
        reply.header.answer = freed ? peer::Answer::gone : peer::Answer::failed;
    }
    importer->answer(header.sequence, std::move(reply));
}

} // namespace ipcx::memory
