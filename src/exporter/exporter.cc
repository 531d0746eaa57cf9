#include "exporter/exporter.h"

#include "cuda/stream.h"
#include "exporter/requests.h"
#include "util/log.h"

#include <cstring>

namespace ipcx::exporter {
namespace {

using namespace std::chrono_literals;

constexpr Duration longest_free = 500ms;

// A look asks the driver about each exported allocation, which takes 40 ns. It is made in parts, so
// that it takes at most a hundredth of a core, and holds no request up for long.
constexpr Duration pause_between_looks = 250ms;
constexpr Duration pause_between_parts = 25ms;
constexpr size_t allocations_in_part = 4096;

} // namespace

Exporter::Exporter(channel::Channel& channel)
    : channel_(channel), credentials_{channel.self()},
      subscribers_(std::make_shared<Subscribers>(std::min(channel.timeout(), longest_free)))
{
}

void Exporter::pack(Memh& memh, Span buffer, void* packed, std::optional<uint64_t> mapping) noexcept
{
    const bool has_mapping = mapping && registrations_.has_user_mapping(*mapping);
    // UCP's cache gives a message the registration of an earlier ucp_mem_map, and the other way
    // round.
    if (!has_mapping && !memh.has_keys()) {
        std::memset(packed, no_key, short_key_size);
        return;
    }
    const bool is_for_a_message =
        !has_mapping && (memh.is_for_a_message() || registrations_.has_seen_user_mapping());
    const bool is_standing = has_mapping && is_registered_range(*mapping, buffer);
    if (!is_standing && memh.repeat_key(buffer, is_for_a_message, packed)) {
        channel_.listen();
        return;
    }
    PackedRkey key =
        is_standing ? vmm_ranges_.make_key(memh, buffer, *mapping) : memh.make_key(buffer);
    key.is_for_a_message = is_for_a_message ? 1 : 0;
    if (has_mapping && key.handle_type == HandleType::unshareable) {
        key.memh_id = *mapping;
    }
    record(key);
    if (key.has_token()) {
        channel_.listen();
    }
    if (memh.has_short_keys()) {
        write_short_key(key, packed);
    } else {
        write_key(key, packed);
        memh.remember(key);
    }
}

// A program may have put other memory in a VMM range's place without deregistering it.
bool Exporter::is_registered_range(uint64_t user_mapping, Span buffer) noexcept
{
    return !vmm_ranges_.find(user_mapping).expired() && is_vmm_range(buffer);
}

// Makes the key good for subscriptions and for the proxy. If that fails, it leaves a key that says
// so.
void Exporter::record(PackedRkey& key) noexcept
{
    try {
        if (key.handle_type == HandleType::legacy || key.handle_type == HandleType::pool) {
            subscribers_->record({key.token.span, key.token.newest}, key.handle_type, key.gpu);
        }
        if (key.has_token()) {
            registrations_.allow(key.memh_id, key.token);
        }
    } catch (...) {
        key.handle_type = HandleType::unshareable;
        key.reason = FallbackReason::no_resources;
        key.handle = {};
        key.token = {};
    }
}

void Exporter::invalidate(const Memh& memh) noexcept
{
    try {
        subscribers_->announce_invalidation(memh.id());
    } catch (...) {
        IPCX_LOG(warn, "peers may go on using an invalidated key: %s", current_error().what());
    }
}

void Exporter::after_free(const cuda::Allocation& allocation) noexcept
{
    log_and_ignore([&] { subscribers_->announce_free({allocation.span, allocation.id}, true); });
}

void Exporter::after_unmap(Span span) noexcept
{
    vmm_ranges_.after_unmap(span);
    log_and_ignore([&] { subscribers_->announce_unmap(span); });
}

Time Exporter::look_for_frees(Time now) noexcept
{
    const Counted call(channel_calls_);
    if (exiting_ || !subscribers_->may_have_any()) {
        return Time::max();
    }
    if (now < next_look_) {
        return next_look_;
    }
    log_and_ignore([&] {
        const std::vector<Chunk> part = subscribers_->list(next_address_, allocations_in_part);
        next_address_ = part.size() == allocations_in_part ? part.back().span.end() : 0;
        for (const Chunk& chunk : part) {
            // A hook's free is left to the hook, which knows when it takes effect.
            if (cuda::buffer_id_at(chunk.span.start) != chunk.buffer_id && reported_frees_ == 0) {
                subscribers_->announce_unreported_free(chunk);
            }
        }
    });
    next_look_ = now + (next_address_ != 0 ? pause_between_parts : pause_between_looks);
    return next_look_;
}

void Exporter::before_free_on(CUstream stream, const cuda::Allocation& allocation) noexcept
{
    const Chunk chunk{allocation.span, allocation.id};
    log_and_ignore([&] {
        if (!subscribers_->has(chunk)) {
            return;
        }
        const cuda::StreamState state = cuda::state_of(stream);
        if (state == cuda::StreamState::idle) {
            subscribers_->announce_free(chunk, false);
        } else if (state == cuda::StreamState::busy) {
            cuda::launch_host_function(stream, [weak = std::weak_ptr(subscribers_), chunk] {
                if (const std::shared_ptr<Subscribers> subscribers = weak.lock()) {
                    log_and_ignore([&] { subscribers->announce_free(chunk, false); });
                }
            });
            subscribers_->keep_until_announced(allocation);
        }
    });
}

void Exporter::on_request(const std::shared_ptr<channel::Connection>& importer,
                          const channel::Message& request)
{
    // The connection of a caller that has shown no live key ends at the channel's time limit.
    if (request.header.type == channel::Type::greet) {
        if (registrations_.has(request.header.value)) {
            if (importer->authenticate(request.header.sender)) {
                subscribers_->add_importer(importer);
            }
            importer->reply(request.header.sequence);
        }
        return;
    }
    const Counted call(channel_calls_);
    if (!exiting_) {
        serve_request(credentials_, *subscribers_, vmm_ranges_, importer, request);
        return;
    }
    channel::Message reply;
    reply.header.result = channel::Result::failed;
    importer->reply(request.header.sequence, std::move(reply));
}

void Exporter::prepare_exit() noexcept
{
    exiting_ = true;
    for (const Time deadline = Clock::now() + channel_.timeout();
         channel_calls_ != 0 && Clock::now() < deadline;) {
        std::this_thread::sleep_for(100us);
    }
}

} // namespace ipcx::exporter
