#include "exporter/requests.h"

#include "cuda/context.h"
#include "cuda/pool.h"
#include "cuda/vmm.h"
#include "util/log.h"

namespace ipcx::exporter {
namespace {

using channel::AccessToken;
using channel::Message;
using channel::Type;
using cuda::Allocation;
using cuda::Allocator;
using cuda::ShareableType;

// Memory that was put there after the key was made has a newer id, and is not the caller's.
std::optional<Allocation> granted_at(const AccessToken& token, uint64_t address)
{
    const Allocation allocation = cuda::allocation_at(address);
    if (allocation.allocator == Allocator::none || allocation.span.start != address ||
        !token.span.contains(allocation.span) || allocation.id > token.newest) {
        return std::nullopt;
    }
    return allocation;
}

Allocation require_granted(const AccessToken& token, uint64_t address, Allocator allocator)
{
    const std::optional<Allocation> allocation = granted_at(token, address);
    if (!allocation || allocation->allocator != allocator) {
        throw Error(Status::freed, "the memory has been freed");
    }
    return *allocation;
}

// A descriptor works wherever the channel does; a fabric handle needs IMEX at both ends.
ShareableType best_type(const Allocation& allocation)
{
    return allocation.has_descriptor_type ? ShareableType::descriptor : ShareableType::fabric;
}

void attach(Message& reply, cuda::Shareable shareable)
{
    if (shareable.type == ShareableType::fabric) {
        reply.fabric_handles.push_back(shareable.fabric);
    } else {
        reply.descriptors.push_back(std::move(shareable.descriptor));
    }
}

bool add_subscription(Subscribers& subscribers, const Subscribers::Importer& importer,
                      const AccessToken& token, const Chunk& chunk)
{
    if (!token.span.contains(chunk.span) || chunk.buffer_id > token.newest) {
        return false;
    }
    const Allocation there = cuda::allocation_at(chunk.span.start);
    const bool is_allocated = Chunk{there.span, there.id} == chunk;
    if (!is_allocated || there.allocator != Allocator::vmm) {
        return subscribers.add(importer, chunk, is_allocated);
    }
    // Other importers unsubscribe on this thread too, so only an unmap can come between.
    subscribers.record(chunk, HandleType::vmm, {});
    return subscribers.add(importer, chunk, true) &&
           cuda::allocation_at(chunk.span.start).id == chunk.buffer_id;
}

Message subscribe(Subscribers& subscribers, const Subscribers::Importer& importer,
                  const Message& request)
{
    Message gone(Type::freed);
    for (const Chunk& chunk : request.chunks) {
        if (!add_subscription(subscribers, importer, request.header.token, chunk)) {
            gone.chunks.push_back(chunk);
        }
    }
    Message reply;
    if (!gone.chunks.empty()) {
        // The importer may have stopped waiting for the reply.
        importer->send(std::move(gone));
        reply.header.result = channel::Result::gone;
    }
    return reply;
}

Message list_chunks(const AccessToken& token, uint64_t from)
{
    Message reply;
    while (from < token.span.end() && reply.chunks.size() < channel::max_chunks_in_message) {
        const Allocation allocation = require_granted(token, from, Allocator::vmm);
        reply.chunks.push_back({allocation.span, allocation.id});
        from = allocation.span.end();
    }
    return reply;
}

// Answers for as many of the first chunks as share a handle type and can be had now.
Message export_chunks(const AccessToken& token, const std::vector<Chunk>& wanted)
{
    Message reply;
    std::optional<ShareableType> type;
    for (const Chunk& chunk : wanted) {
        const Allocation allocation = require_granted(token, chunk.span.start, Allocator::vmm);
        if (reply.chunks.size() == channel::max_handles ||
            (type && type != best_type(allocation))) {
            break;
        }
        type = best_type(allocation);
        try {
            attach(reply, cuda::export_chunk(allocation.span.start, *type));
        } catch (const Error&) {
            if (reply.chunks.empty()) {
                throw;
            }
            break; // Perhaps out of descriptors, which sending these will cure.
        }
        reply.chunks.push_back({allocation.span, allocation.id});
    }
    return reply;
}

Message export_pool(Subscribers& subscribers, const AccessToken& token)
{
    Message reply;
    const Chunk chunk{token.span, token.newest};
    if (const Subscribers::PoolHandle kept = subscribers.kept_pool_of(chunk)) {
        reply.chunks.push_back(chunk);
        if (!reply.descriptors.emplace_back(kept->descriptor.duplicate())) {
            throw system_error(Status::no_memory, "fcntl");
        }
        return reply;
    }
    // A pool with no descriptor: the importer turns to the fabric handle in its key.
    if (subscribers.has(chunk) && !granted_at(token, token.span.start)) {
        throw Error(Status::driver_error, "the driver knows the allocation no longer");
    }
    const Allocation allocation = require_granted(token, token.span.start, Allocator::pool);
    reply.chunks.push_back({allocation.span, allocation.id});
    attach(reply, cuda::export_pool(allocation.pool, best_type(allocation)));
    return reply;
}

Message perform(Subscribers& subscribers, const Subscribers::Importer& importer,
                const Message& request)
{
    const channel::Header& header = request.header;
    switch (header.type) {
    case Type::subscribe:
        return subscribe(subscribers, importer, request);
    case Type::list_chunks:
        return list_chunks(header.token, header.value);
    case Type::export_chunks:
        return export_chunks(header.token, request.chunks);
    case Type::export_pool:
        return export_pool(subscribers, header.token);
    case Type::unsubscribe:
        for (const Chunk& chunk : request.chunks) {
            subscribers.remove(importer, chunk);
        }
        break;
    default:
        importer->refuse(channel::Refusal::garbled);
    }
    return Message();
}

} // namespace

void serve_request(const Credentials& credentials, Subscribers& subscribers, VmmRanges& vmm_ranges,
                   const Subscribers::Importer& importer, const Message& request)
{
    const channel::Header& header = request.header;
    const bool is_about_range =
        header.type == Type::share_generations || header.type == Type::describe_run;
    if (!is_about_range && header.token.mac != mac_for(header.token, credentials.secret)) {
        importer->refuse(channel::Refusal::wrong_mac);
        return;
    }
    const bool has_shown_key = !is_about_range || !vmm_ranges.find(header.value).expired();
    if (has_shown_key && importer->authenticate(header.sender)) {
        subscribers.add_importer(importer);
    }

    const cuda::CaptureGuard capture;
    Message reply;
    try {
        reply =
            is_about_range ? vmm_ranges.serve(request) : perform(subscribers, importer, request);
    } catch (const Error& error) {
        const bool freed = error.status() == Status::freed;
        IPCX_LOG_AT(freed ? log::Level::debug : log::Level::diag,
                    "cannot share " IPCX_SPAN_FORMAT " with a peer: %s",
                    IPCX_SPAN_ARGUMENTS(header.token.span), error.what());
        reply.header.result = freed ? channel::Result::gone : channel::Result::failed;
    }
    importer->reply(header.sequence, std::move(reply));
}

} // namespace ipcx::exporter
