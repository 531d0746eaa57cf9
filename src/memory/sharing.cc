#include "memory/sharing.h"

#include "cuda/device.h"
#include "memory/exports.h"
#include "util/log.h"

namespace ipcx::memory {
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

Sharing::Sharing(const Credentials& credentials, const Settings& settings)
    : credentials_(credentials), fallbacks_(settings.strict),
      watchers_(std::min(settings.channel.timeout, longest_free)),
      cache_(std::make_shared<Cache>(settings)),
      channel_(credentials.identity, settings.channel, *this)
{
}

Sharing::~Sharing()
{
    channel_.stop();
    cache_->shut_down();
}

void Sharing::pack(Registration& registration, Span buffer, void* packed) noexcept
{
    const Key key = registration.make_key(buffer);
    if (key.kind != Kind::unshareable) {
        channel_.listen();
    }
    write_key(key, packed);
}

LeaseHandle Sharing::unpack(const void* packed, int local_device) noexcept
{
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
        fallbacks_.report(cause_of(error.status()), key->bounds.length, error.what());
        return nullptr;
    }
}

void Sharing::invalidate(const Registration& registration) noexcept
{
    try {
        watchers_.announce_void(registration.serial(), registration.span());
    } catch (...) {
        IPCX_LOG(warn, "peers may go on using a withdrawn key: %s", current_error().what());
    }
}

void Sharing::before_free(Span span, bool (*may_wait)()) noexcept
{
    try {
        watchers_.announce_free(span, may_wait);
        if (cache_->has_dead_legacy()) {
            const cuda::Allocation own = cuda::allocation_at(span.start);
            if (own.allocator == cuda::Allocator::legacy && may_wait()) {
                cache_->before_own_free(cuda::Context::from_handle(own.context));
            }
        }
    } catch (...) {
        IPCX_LOG(diag, "memory may come back late: %s", current_error().what());
    }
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
        serve_request(credentials_, watchers_, connection, message);
        return;
    }
    peer::Message reply;
    reply.header.answer = peer::Answer::failed;
    connection->answer(message.header.sequence, std::move(reply));
}

void Sharing::on_end(const peer::Connection& connection, peer::Ending ending)
{
    watchers_.forget(connection);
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
