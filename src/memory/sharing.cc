#include "memory/sharing.h"

#include "cuda/device.h"
#include "cuda/stream.h"
#include "memory/exports.h"
#include "util/log.h"

#include <future>

namespace ipcx::memory {
namespace {

thread_local bool is_last_key_out_of_reach = false;

using namespace std::chrono_literals;

constexpr Duration longest_free = 500ms;

template <typename Step>
void or_memory_stays(Step step) noexcept
{
    try {
        step();
    } catch (...) {
        IPCX_LOG(diag, "memory may come back late: %s", current_error().what());
    }
}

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

cuda::Context context_for_import(int local_device, int owning_device)
{
    using cuda::Context;
    const int count = static_cast<int>(cuda::devices().size());
    std::optional<Context> context;
    if (local_device >= 0 && local_device < count) {
        context = Context::on_device(local_device);
    }
    context = context ? context : Context::current();
    if (!context && owning_device != cuda::no_device) {
        context = Context::active_primary(owning_device);
    }
    context = context ? context : Context::any();
    if (!context) {
        throw Error(Status::no_context, "none is current, and no primary context is active");
    }
    return *context;
}

Sharing::Sharing(const Settings& settings)
    : fallbacks_(settings.strict),
      watchers_(std::make_shared<Watchers>(std::min(settings.channel.timeout, longest_free))),
      cache_(std::make_shared<Cache>(settings)),
      channel_(credentials_.identity, settings.channel, *this)
{
}

Sharing::~Sharing()
{
    channel_.stop();
    cache_->shut_down();
}

void Sharing::pack(Registration& registration, Span buffer, void* packed) noexcept
{
    Key key = registration.make_key(buffer);
    try {
        turnover_.note_key(key.grant.newest);
        if (key.kind == Kind::legacy || key.kind == Kind::pool) {
            watchers_->record({key.grant.span, key.grant.newest}, key.kind, key.gpu);
        }
    } catch (...) {
        key.kind = Kind::unshareable;
        key.cause = Cause::no_resources;
        key.handle = {};
    }
    if (key.kind != Kind::unshareable) {
        channel_.listen();
    }
    write_key(key, packed);
}

bool Sharing::was_last_key_out_of_reach()
{
    return is_last_key_out_of_reach;
}

LeaseHandle Sharing::unpack(const void* packed, int local_device) noexcept
{
    is_last_key_out_of_reach = false;
    Cause cause{};
    const std::optional<Key> key = read_key(packed, cause);
    if (!key) {
        fallbacks_.report(cause, Fallbacks::unknown_size);
        return nullptr;
    }
    // Reported here, not by the owner, who cannot know whether the key is for a peer on this host.
    if (key->kind == Kind::unshareable) {
        fallbacks_.report(key->cause, key->bounds.length,
                          reinterpret_cast<const char*>(key->handle.data()));
        return nullptr;
    }
    if (key->owner == credentials_.identity) {
        return nullptr;
    }
    try {
        if (deaths_.contains(key->owner)) {
            return cache_->failed_lease(*key, Status::peer_gone);
        }
        return cache_->acquire(*key, context_for_import(local_device, cuda::find_device(key->gpu)),
                               channel_, fallbacks_);
    } catch (...) {
        const Error error = current_error();
        const bool is_unseen =
            key->gpu != cuda::Uuid{} && cuda::find_device(key->gpu) == cuda::no_device;
        cause = cause_of(error.status(), is_unseen);
        fallbacks_.report(cause, key->bounds.length, error.what());
        is_last_key_out_of_reach = cause == Cause::no_peer_access ||
                                   cause == Cause::gpu_not_visible || cause == Cause::import_failed;
        return nullptr;
    }
}

void Sharing::invalidate(const Registration& registration) noexcept
{
    try {
        watchers_->announce_void(registration.serial());
    } catch (...) {
        IPCX_LOG(warn, "peers may go on using a withdrawn key: %s", current_error().what());
    }
}

void Sharing::after_free(const cuda::Allocation& allocation) noexcept
{
    or_memory_stays([&] {
        watchers_->announce_free({allocation.span, allocation.id}, true);
        if (allocation.allocator == cuda::Allocator::legacy && cache_->has_dead_legacy()) {
            cache_->after_own_free(cuda::Context::from_handle(allocation.context));
        }
    });
}

void Sharing::after_unmap(Span span) noexcept
{
    or_memory_stays([&] { watchers_->announce_unmap(span); });
}

void Sharing::before_free_on(CUstream stream, const cuda::Allocation& allocation) noexcept
{
    const Item item{allocation.span, allocation.id};
    or_memory_stays([&] {
        if (!watchers_->has(item)) {
            return;
        }
        const cuda::StreamState state = cuda::state_of(stream);
        if (state == cuda::StreamState::idle) {
            watchers_->announce_free(item, false);
        } else if (state == cuda::StreamState::busy) {
            cuda::launch_host_function(stream, [weak = std::weak_ptr(watchers_), item] {
                if (const std::shared_ptr<Watchers> watchers = weak.lock()) {
                    or_memory_stays([&] { watchers->announce_free(item, false); });
                }
            });
            watchers_->keep_until_announced(allocation);
        }
    });
}

bool Sharing::make_room() noexcept
{
    bool was_held = false;
    or_memory_stays([&] {
        const std::optional<cuda::Context> context = cuda::Context::current();
        if (!context) {
            return;
        }
        const cuda::Uuid& gpu = cuda::devices()[context->device].uuid;
        const Time deadline = Clock::now() + channel_.timeout();
        std::vector<peer::Reply> replies = watchers_->announce_out_of_memory(gpu);
        const auto closed = std::make_shared<std::promise<void>>();
        was_held = cache_->on_out_of_memory(
                       gpu, std::make_shared<Acknowledgement>([closed] { closed->set_value(); })) ||
                   !replies.empty();
        closed->get_future().wait_until(deadline);
        Watchers::wait_for(replies, deadline);
    });
    return was_held;
}

void Sharing::prepare_exit(bool in_good_order) noexcept
{
    exiting_ = true;
    channel_.prepare_exit(in_good_order);
    cache_->prepare_exit();
    for (const Time deadline = Clock::now() + channel_.timeout();
         serving_ && Clock::now() < deadline;) {
        std::this_thread::sleep_for(100us);
    }
}

void Sharing::on_message(const std::shared_ptr<peer::Connection>& connection,
                         peer::Message& message)
{
    if (connection->is_outgoing()) {
        cache_->on_notice(connection, message);
        return;
    }
    const Raised serving(serving_);
    if (!exiting_) {
        serve_request(credentials_, *watchers_, connection, message);
        return;
    }
    peer::Message reply;
    reply.header.answer = peer::Answer::failed;
    connection->answer(message.header.sequence, std::move(reply));
}

void Sharing::on_end(const peer::Connection& connection, peer::Ending ending)
{
    watchers_->forget(connection);
    const std::optional<peer::Identity> peer = connection.peer();
    if (!peer || exiting_) {
        return;
    }
    if (ending == peer::Ending::refused) {
        if (connection.is_outgoing()) {
            cache_->on_connection_lost(*peer);
        }
        return;
    }
    if (ending == peer::Ending::died) {
        deaths_.record(*peer);
    }
    if (ending == peer::Ending::died || connection.is_outgoing()) {
        cache_->on_owner_ended(*peer);
    }
}

} // namespace ipcx::memory
