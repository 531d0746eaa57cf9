// The requester's end of one mailbox: passes the mailbox to the owner, posts requests, wakes the
// owner when it does not come by itself, and notices its end.
#pragma once

#include "channel/channel.h"
#include "proxy/mailbox.h"

namespace ipcx::proxy {

// For one thread at a time. Nothing waits for the owner. A link that has thrown is of no more use.
class Link {
public:
    // `registration` is one of the owner's, which shows that this process holds a key.
    // Throws Status::peer_gone, or Status::no_memory if descriptors or memory have run out.
    Link(channel::Channel& channel, const channel::Identity& owner, uint64_t registration);

    [[nodiscard]] MailboxLayout& mailbox() const { return *mailbox_; }

    // Posts the request that has been written to the mailbox.
    void ask(Time now);
    // The owner will not begin that request, unless it has.
    void cancel() const { mailbox_->cancelled = number_; }

    // Gives the answer once it has come. Throws if none will come: Status::no_memory if the owner
    // could not map the mailbox, and so has copied nothing.
    std::optional<Answer> poll(Time now);

private:
    Link(std::shared_ptr<channel::Connection> connection, uint64_t registration, Descriptor memory);

    void look_after_owner();

    const std::shared_ptr<channel::Connection> connection_;
    const Mailbox mailbox_;
    const channel::Reply refusal_; // Of the mailbox.
    uint32_t number_ = 0;
    uint32_t last_pulse_ = 0;
    Time patient_until_;
};

} // namespace ipcx::proxy
