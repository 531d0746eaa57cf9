#include "exporter/exporter.h"

#include "cuda/stream.h"
#include "exporter/requests.h"
#include "util/log.h"

#include <cstring>

namespace ipcx::exporter {
namespace {

using namespace std::chrono_literals;

constexpr Duration longest_free = 500ms;

class Raised {
public:
    explicit Raised(std::atomic<bool>& flag) : flag_(flag) { flag_ = true; }
    Raised(const Raised&) = delete;
    Raised& operator=(const Raised&) = delete;
    ~Raised() { flag_ = false; }

private:
    std::atomic<bool>& flag_;
};

} // namespace

Exporter::Exporter(channel::Channel& channel)
    : channel_(channel), credentials_{channel.self()},
      subscribers_(std::make_shared<Subscribers>(std::min(channel.timeout(), longest_free)))
{
}

void Exporter::pack(Memh& memh, Span buffer, void* packed) noexcept
{
    if (!memh.has_keys()) {
        std::memset(packed, no_key, short_key_size);
        return;
    }
    if (memh.repeat_key(buffer, packed)) {
        channel_.listen();
        return;
    }
    PackedRkey key = memh.make_key(buffer);
    try {
        if (key.handle_type == HandleType::legacy || key.handle_type == HandleType::pool) {
            subscribers_->record({key.token.span, key.token.newest}, key.handle_type, key.gpu);
        }
        if (key.handle_type == HandleType::unshareable) {
            key.memh_id = registrations_.user_mapping_of(buffer).value_or(key.memh_id);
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
    or_memory_stays([&] { subscribers_->announce_free({allocation.span, allocation.id}, true); });
}

void Exporter::after_unmap(Span span) noexcept
{
    or_memory_stays([&] { subscribers_->announce_unmap(span); });
}

void Exporter::before_free_on(CUstream stream, const cuda::Allocation& allocation) noexcept
{
    const Chunk chunk{allocation.span, allocation.id};
    or_memory_stays([&] {
        if (!subscribers_->has(chunk)) {
            return;
        }
        const cuda::StreamState state = cuda::state_of(stream);
        if (state == cuda::StreamState::idle) {
            subscribers_->announce_free(chunk, false);
        } else if (state == cuda::StreamState::busy) {
            cuda::launch_host_function(stream, [weak = std::weak_ptr(subscribers_), chunk] {
                if (const std::shared_ptr<Subscribers> subscribers = weak.lock()) {
                    or_memory_stays([&] { subscribers->announce_free(chunk, false); });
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
    const Raised serving(serving_);
    if (!exiting_) {
        serve_request(credentials_, *subscribers_, importer, request);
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
         serving_ && Clock::now() < deadline;) {
        std::this_thread::sleep_for(100us);
    }
}

} // namespace ipcx::exporter
