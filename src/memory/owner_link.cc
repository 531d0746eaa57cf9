#include "memory/owner_link.h"

#include "util/log.h"

#include <algorithm>

namespace ipcx::memory {
namespace {

using peer::Message;
using peer::Type;

Error freed_error()
{
    return {Status::freed, "the key's owner has freed the memory"};
}

Error garbled_error()
{
    return {Status::no_channel, "the owner's answer makes no sense"};
}

bool is_conclusive(const Error& error)
{
    return error.status() == Status::freed || error.status() == Status::peer_gone;
}

Message checked(Message reply)
{
    if (reply.header.answer == peer::Answer::gone) {
        throw freed_error();
    }
    if (reply.header.answer == peer::Answer::failed) {
        throw Error(Status::driver_error,
                    "its owner could not export it, and says why with UCX_LOG_LEVEL=diag");
    }
    return reply;
}

} // namespace

Watch::Watch(std::shared_ptr<peer::Connection> owner, const Key& key, std::vector<Item> items,
             Answer answer)
    : owner_(std::move(owner)), grant_(key.grant), items_(std::move(items))
{
    try {
        for (; owner_ && requested_ < items_.size(); requested_ += peer::max_items) {
            if (answer == Answer::wanted) {
                replies_.reserve(items_.size() / peer::max_items + 1);
                replies_.push_back(owner_->ask(request(Type::watch, requested_)));
            } else {
                owner_->tell_later(request(Type::watch, requested_));
            }
        }
    } catch (...) {
        cancel();
        throw;
    }
}

Watch::~Watch()
{
    cancel();
}

void Watch::confirm(Duration timeout)
{
    std::vector<peer::Reply> replies = std::move(replies_);
    try {
        for (peer::Reply& reply : replies) {
            checked(reply.wait(Clock::now() + timeout, peer::IfStopped::give_up));
        }
    } catch (const Error& error) {
        if (is_conclusive(error)) {
            throw;
        }
        IPCX_LOG(debug, "a key's owner has not confirmed it: %s", error.what());
    }
}

Message Watch::request(Type type, size_t first_item) const
{
    Message message(type);
    message.header.grant = grant_;
    const auto rest = std::span(items_).subspan(first_item);
    const auto part = rest.first(std::min(rest.size(), peer::max_items));
    message.items.assign(part.begin(), part.end());
    return message;
}

void Watch::cancel() noexcept
{
    try {
        for (size_t item = 0; item < requested_; item += peer::max_items) {
            owner_->tell_later(request(Type::unwatch, item));
        }
    } catch (const std::bad_alloc&) {
        IPCX_LOG(warn, "out of host memory; leaked a peer's record of a mapping until it is freed");
    }
}

OwnerLink::OwnerLink(peer::Channel& channel, const Key& key)
    : key_(key), timeout_(channel.timeout())
{
    try {
        owner_ = channel.connect(key.owner);
    } catch (const Error& error) {
        unreachable_ = error;
    }
}

std::vector<Item> OwnerLink::items()
{
    const Span whole = key_.grant.span;
    if (key_.item_count == 1) {
        return {{whole, key_.grant.newest}};
    }
    std::vector<Item> items;
    uint64_t next = whole.start;
    uint64_t digest = 0;
    while (next < whole.end()) {
        Message request(Type::list_chunks);
        request.header.value = next;
        const Message reply = ask(std::move(request));
        if (reply.items.empty() || items.size() + reply.items.size() > max_chunks) {
            throw garbled_error();
        }
        for (const Item& chunk : reply.items) {
            if (chunk.span.start != next || !whole.contains(chunk.span)) {
                throw garbled_error();
            }
            next = chunk.span.end();
            digest += digest_of(chunk);
            items.push_back(chunk);
        }
    }
    if (digest != key_.grant.digest) {
        throw freed_error();
    }
    return items;
}

std::vector<cuda::Shareable> OwnerLink::export_chunks(std::span<const Item> chunks)
{
    return ask_for_handles(Type::export_chunks,
                           chunks.first(std::min(chunks.size(), peer::max_handles)));
}

cuda::Shareable OwnerLink::export_pool()
{
    return std::move(ask_for_handles(Type::export_pool, items()).front());
}

Message OwnerLink::ask(Message request)
{
    if (unreachable_) {
        throw Error(*unreachable_);
    }
    request.header.grant = key_.grant;
    return checked(owner_->ask(std::move(request)).wait(Clock::now() + timeout_));
}

std::vector<cuda::Shareable> OwnerLink::ask_for_handles(Type type, std::span<const Item> items)
{
    Message reply;
    try {
        Message request(type);
        request.items.assign(items.begin(), items.end());
        reply = ask(std::move(request));
    } catch (const Error& error) {
        if (is_conclusive(error) || key_.has_fabric_handle == 0 || key_.item_count != 1) {
            throw;
        }
        reply.items.assign(items.begin(), items.end());
        reply.fabric_handles.push_back(key_.fabric_handle);
    }

    if (reply.items.empty() || reply.items.size() > items.size()) {
        throw garbled_error();
    }
    if (!std::ranges::equal(reply.items, items.first(reply.items.size()))) {
        throw freed_error();
    }
    std::vector<cuda::Shareable> handles;
    for (const cuda::Blob& fabric : reply.fabric_handles) {
        handles.push_back({cuda::HandleType::fabric, Descriptor(), fabric});
    }
    for (Descriptor& descriptor : reply.descriptors) {
        handles.push_back({cuda::HandleType::descriptor, std::move(descriptor), {}});
    }
    if (handles.size() != reply.items.size()) {
        throw Error(Status::no_memory, "%zu of %zu descriptors arrived", handles.size(),
                    reply.items.size());
    }
    return handles;
}

} // namespace ipcx::memory
