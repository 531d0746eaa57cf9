#include "importer/exporter_client.h"

#include "util/log.h"

#include <algorithm>

namespace ipcx::importer {
namespace {

using channel::Message;
using channel::Type;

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
    if (reply.header.result == channel::Result::gone) {
        throw freed_error();
    }
    if (reply.header.result == channel::Result::failed) {
        throw Error(Status::driver_error,
                    "its owner could not export it, and says why with UCX_LOG_LEVEL=diag");
    }
    return reply;
}

} // namespace

Subscription::Subscription(std::shared_ptr<channel::Connection> exporter, const PackedRkey& key,
                           std::vector<Chunk> chunks, Confirmation confirmation)
    : exporter_(std::move(exporter)), token_(key.token), chunks_(std::move(chunks))
{
    try {
        for (; exporter_ && requested_ < chunks_.size();
             requested_ += channel::max_chunks_in_message) {
            if (confirmation == Confirmation::wanted) {
                replies_.reserve(chunks_.size() / channel::max_chunks_in_message + 1);
                replies_.push_back(exporter_->request(message_for(Type::subscribe, requested_)));
            } else {
                exporter_->send_later(message_for(Type::subscribe, requested_));
            }
        }
    } catch (...) {
        cancel();
        throw;
    }
}

Subscription::~Subscription()
{
    cancel();
}

void Subscription::confirm(Duration timeout)
{
    std::vector<channel::Reply> replies = std::move(replies_);
    try {
        for (channel::Reply& reply : replies) {
            checked(reply.wait(Clock::now() + timeout, channel::IfStopped::give_up));
        }
    } catch (const Error& error) {
        if (is_conclusive(error)) {
            throw;
        }
        IPCX_LOG(debug, "a key's owner has not confirmed it: %s", error.what());
    }
}

Message Subscription::message_for(Type type, size_t first_chunk) const
{
    Message message(type);
    message.header.token = token_;
    const auto rest = std::span(chunks_).subspan(first_chunk);
    const auto part = rest.first(std::min(rest.size(), channel::max_chunks_in_message));
    message.chunks.assign(part.begin(), part.end());
    return message;
}

void Subscription::cancel() noexcept
{
    try {
        for (size_t chunk = 0; chunk < requested_; chunk += channel::max_chunks_in_message) {
            exporter_->send_later(message_for(Type::unsubscribe, chunk));
        }
    } catch (const std::bad_alloc&) {
        IPCX_LOG(warn, "out of host memory; leaked a peer's record of a mapping until it is freed");
    }
}

void greet(channel::Connection& exporter, uint64_t registration)
{
    if (!exporter.was_heard_from()) {
        Message greeting(Type::greet);
        greeting.header.value = registration;
        exporter.request(std::move(greeting));
    }
}

ExporterClient::ExporterClient(channel::Channel& channel, const PackedRkey& key,
                               const std::atomic<bool>& is_stopped)
    : key_(key), is_stopped_(is_stopped), timeout_(channel.timeout())
{
    try {
        exporter_ = channel.connect(key.exporter);
    } catch (const Error& error) {
        unreachable_ = error;
    }
}

bool ExporterClient::greet()
{
    if (exporter_) {
        importer::greet(*exporter_, key_.memh_id);
    }
    return exporter_ != nullptr;
}

std::vector<Chunk> ExporterClient::chunks()
{
    const Span whole = key_.token.span;
    if (key_.chunk_count == 1) {
        return {{whole, key_.token.newest}};
    }
    std::vector<Chunk> chunks;
    uint64_t next = whole.start;
    uint64_t digest = 0;
    while (next < whole.end()) {
        Message request(Type::list_chunks);
        request.header.value = next;
        const Message reply = call(std::move(request));
        if (reply.chunks.empty() || chunks.size() + reply.chunks.size() > max_chunks) {
            throw garbled_error();
        }
        for (const Chunk& chunk : reply.chunks) {
            if (chunk.span.start != next || !whole.contains(chunk.span)) {
                throw garbled_error();
            }
            next = chunk.span.end();
            digest += digest_of(chunk);
            chunks.push_back(chunk);
        }
    }
    if (digest != key_.token.digest) {
        throw freed_error();
    }
    return chunks;
}

std::vector<cuda::Shareable> ExporterClient::export_chunks(std::span<const Chunk> chunks)
{
    return request_handles(Type::export_chunks,
                           chunks.first(std::min(chunks.size(), channel::max_handles)));
}

cuda::Shareable ExporterClient::export_pool()
{
    return std::move(request_handles(Type::export_pool, chunks()).front());
}

Descriptor ExporterClient::share_generations()
{
    Message request(Type::share_generations);
    request.header.value = key_.user_mapping();
    Message reply = call(std::move(request));
    return reply.descriptors.empty() ? Descriptor() : std::move(reply.descriptors.front());
}

std::vector<PackedRkey> ExporterClient::describe_runs()
{
    std::vector<PackedRkey> runs;
    for (Span rest = key_.bounds; rest.length != 0;) {
        Message request(Type::describe_run);
        request.header.value = key_.user_mapping();
        request.chunks.push_back({rest});
        const Message reply = call(std::move(request));
        const uint64_t next = reply.header.value;
        if (next <= rest.start || next > rest.end()) {
            throw garbled_error();
        }
        if (!reply.key.empty()) {
            FallbackReason why_not{};
            const std::optional<PackedRkey> run = reply.key.size() == packed_key_size
                                                      ? read_key(reply.key.data(), why_not)
                                                      : std::nullopt;
            if (!run || run->exporter != key_.exporter ||
                run->user_mapping() != key_.user_mapping() ||
                !Span{rest.start, next - rest.start}.contains(run->bounds)) {
                throw garbled_error();
            }
            // Invalidating the key's registration invalidates its runs.
            runs.emplace_back(*run).memh_id = key_.memh_id;
        }
        rest = {next, rest.end() - next};
    }
    return runs;
}

Message ExporterClient::call(Message request)
{
    if (is_stopped_) {
        throw Error(Status::canceled, "UCX has been closed");
    }
    if (unreachable_) {
        throw Error(*unreachable_);
    }
    request.header.token = key_.token;
    return checked(exporter_->request(std::move(request)).wait(Clock::now() + timeout_));
}

std::vector<cuda::Shareable> ExporterClient::request_handles(Type type,
                                                             std::span<const Chunk> chunks)
{
    Message reply;
    try {
        Message request(type);
        request.chunks.assign(chunks.begin(), chunks.end());
        reply = call(std::move(request));
    } catch (const Error& error) {
        if (is_conclusive(error) || key_.has_fabric_handle == 0 || key_.chunk_count != 1) {
            throw;
        }
        reply.chunks.assign(chunks.begin(), chunks.end());
        reply.fabric_handles.push_back(key_.fabric_handle);
    }

    if (reply.chunks.empty() || reply.chunks.size() > chunks.size()) {
        throw garbled_error();
    }
    if (!std::ranges::equal(reply.chunks, chunks.first(reply.chunks.size()))) {
        throw freed_error();
    }
    std::vector<cuda::Shareable> handles;
    for (const cuda::Blob& fabric : reply.fabric_handles) {
        handles.push_back({cuda::ShareableType::fabric, Descriptor(), fabric});
    }
    for (Descriptor& descriptor : reply.descriptors) {
        handles.push_back({cuda::ShareableType::descriptor, std::move(descriptor), {}});
    }
    if (handles.size() != reply.chunks.size()) {
        throw Error(Status::no_memory, "%zu of %zu descriptors arrived", handles.size(),
                    reply.chunks.size());
    }
    return handles;
}

} // namespace ipcx::importer
