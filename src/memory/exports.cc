#include "memory/exports.h"

#include "cuda/context.h"
#include "cuda/device.h"
#include "cuda/pool.h"
#include "cuda/vmm.h"
#include "util/log.h"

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

Message watch(Watchers& watchers, const Watchers::Importer& importer, const Message& request)
{
    Message gone(Type::freed);
    gone.header.value = UINT64_MAX;
    for (const Item& item : request.items) {
        const std::optional<Allocation> found = granted_at(request.header.grant, item.span.start);
        if (found && Item{found->span, found->id} == item) {
            watchers.add(importer, *found);
        } else {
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

Message export_pool(const Grant& grant)
{
    const Allocation allocation = require_granted(grant, grant.span.start, Allocator::pool);
    Message reply;
    reply.items.push_back({allocation.span, allocation.id});
    attach(reply, cuda::export_pool(allocation.pool, best_type(allocation)));
    return reply;
}

void tell_pressure(peer::Connection& importer, const cuda::Uuid& gpu)
{
    const int device = cuda::find_device(gpu);
    if (const auto context =
            device == cuda::no_device ? std::nullopt : cuda::Context::on_device(device)) {
        const cuda::ContextScope scope(*context);
        Message notice(Type::pressure);
        notice.header.gpu = gpu;
        notice.header.value = cuda::free_memory();
        importer.tell(std::move(notice));
    }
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
        return export_pool(header.grant);
    case Type::unwatch:
        for (const Item& item : request.items) {
            watchers.remove(importer, item);
        }
        break;
    case Type::ask_pressure:
        tell_pressure(*importer, header.gpu);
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
