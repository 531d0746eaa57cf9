// The requester's end of one mailbox (see mailbox.h).
#pragma once

#include "channel/channel.h"
#include "proxy/mailbox.h"

namespace ipcx::proxy {

// Carries a requester's requests to one owner. A Link creates the mailbox and passes it to the
// owner, posts requests, wakes an owner that does not take a request by itself, and notices when
// the owner has ended.
//
// No member waits for the owner. One thread at a time may use a Link, and a Link that has thrown
// must not be used again.
class Link {
public:
    // `registration` is the secret id of one of the owner's registrations, and proves to the owner
    // that this process holds a key. Throws Status::peer_gone if the owner cannot be reached, or
    // Status::no_memory if descriptors or memory have run out.
    Link(channel::Channel& channel, const channel::Identity& owner, uint64_t registration);

    [[nodiscard]] MailboxLayout& mailbox() const { return *mailbox_; }

    // Posts the request that the caller has written into `mailbox()`.
    void ask(Time now);

    // Tells the owner not to begin the posted request. A request that has begun is not affected.
    void cancel() const { mailbox_->cancelled = number_; }

    // Returns the answer to the posted request, or nothing if it has not come yet. Throws if no
    // answer will come. Status::no_memory then means that the owner could not map the mailbox, and
    // so has copied nothing.
    std::optional<Answer> poll(Time now);

private:
    Link(std::shared_ptr<channel::Connection> connection, uint64_t registration, Descriptor memory);

    // Throws if the owner will never answer. Otherwise sends `wake_proxy`, unless
    // MailboxLayout::has_rung shows that the message has been sent already.
    void look_after_owner();

    const std::shared_ptr<channel::Connection> connection_;
    const Mailbox mailbox_;

    // The reply to `open_proxy`, which comes only if the owner refuses the mailbox.
    const channel::Reply refusal_;

    uint32_t number_ = 0;     // The number of the latest request.
    uint32_t last_pulse_ = 0; // MailboxLayout::pulse as this Link last read it.
    Time patient_until_;      // The time at which `poll` next checks that the owner is at work.
};

} // namespace ipcx::proxy
