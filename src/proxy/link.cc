#include "proxy/link.h"

#include "importer/exporter_client.h"

namespace ipcx::proxy {
namespace {

using namespace std::chrono_literals;

// An owner that calls progress takes a request sooner than this. Once it has, one step of its work
// can take the longer time.
constexpr Duration patience_before_pulse = 20us;
constexpr Duration patience_after_pulse = 500us;

std::shared_ptr<channel::Connection> connect_to_owner(channel::Channel& channel,
                                                      const channel::Identity& owner)
{
    try {
        return channel.connect(owner);
    } catch (const Error& error) {
        // It was listening when the key was unpacked.
        throw error.status() == Status::no_channel
            ? Error(Status::peer_gone, "the key's owner has ended")
            : error;
    }
}

channel::Reply pass_mailbox(channel::Connection& owner, uint64_t registration, Descriptor mailbox)
{
    importer::greet(owner, registration); // The connection may be newer than the keys.
    channel::Message request(channel::Type::open_proxy);
    request.descriptors.push_back(std::move(mailbox));
    return owner.request(std::move(request));
}

} // namespace

Link::Link(channel::Channel& channel, const channel::Identity& owner, uint64_t registration)
    : Link(connect_to_owner(channel, owner), registration, Mailbox::create())
{
}

Link::Link(std::shared_ptr<channel::Connection> connection, uint64_t registration,
           Descriptor memory)
    : connection_(std::move(connection)), mailbox_(memory),
      refusal_(pass_mailbox(*connection_, registration, std::move(memory)))
{
}

void Link::ask(Time now)
{
    last_pulse_ = mailbox_->pulse.load(std::memory_order_relaxed);
    patient_until_ = now + patience_before_pulse;
    mailbox_->asked = ++number_;
}

std::optional<Answer> Link::poll(Time now)
{
    const auto is_answered = [&] {
        return mailbox_->answered.load(std::memory_order_acquire) == number_;
    };
    if (!is_answered() && now >= patient_until_) {
        patient_until_ = now + patience_after_pulse;
        if (const uint32_t pulse = mailbox_->pulse; std::exchange(last_pulse_, pulse) == pulse) {
            try {
                look_after_owner();
            } catch (...) {
                if (!is_answered()) { // The answer may have been the owner's last act.
                    throw;
                }
            }
        }
    }
    return is_answered() ? std::optional(mailbox_->answer) : std::nullopt;
}

void Link::look_after_owner()
{
    const channel::Ending ending = connection_->ending();
    if (ending == channel::Ending::refused) {
        throw Error(Status::no_channel, "the key's owner has closed the control connection");
    }
    if (ending != channel::Ending::none) {
        throw Error(Status::peer_gone, "the peer has ended");
    }
    if (refusal_.has_come()) {
        throw Error(Status::no_memory, "the key's owner has run out of descriptors or memory");
    }
    if (mailbox_->has_rung.exchange(1) == 0) {
        connection_->send(channel::Message(channel::Type::wake_proxy));
    }
}

} // namespace ipcx::proxy
