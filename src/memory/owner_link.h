// An importer's requests to the owner of one key.
#pragma once

#include "memory/key.h"
#include "peer/channel.h"

namespace ipcx::memory {

// While it lives, the owner reports the free of these items.
class Watch {
public:
    enum class Answer : uint8_t { wanted, not_wanted };

    // Without a connection it watches nothing. Does not wait for the owner.
    Watch(std::shared_ptr<peer::Connection> owner, const Key& key, std::vector<Item> items,
          Answer answer = Answer::wanted);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    // Waits for the owner's word that the items are still there, and throws if they are not.
    // If the owner cannot say, a notice follows once it can.
    void confirm(Duration timeout);

private:
    [[nodiscard]] peer::Message request(peer::Type type, size_t first_item) const;
    void cancel() noexcept;

    std::shared_ptr<peer::Connection> owner_;
    peer::Grant grant_;
    std::vector<Item> items_;
    size_t requested_ = 0;
    std::vector<peer::Reply> replies_;
};

// Each request waits at most the channel's time limit.
class OwnerLink {
public:
    // An owner that cannot be reached is no error until a request needs it.
    OwnerLink(peer::Channel& channel, const Key& key);

    [[nodiscard]] const std::shared_ptr<peer::Connection>& connection() const { return owner_; }
    [[nodiscard]] bool is_out_of_reach() const
    {
        return unreachable_ && unreachable_->status() == Status::no_channel;
    }

    // Checked against the key.
    std::vector<Item> items();

    // Handles for the first one or more of `chunks`.
    std::vector<cuda::Shareable> export_chunks(std::span<const Item> chunks);
    cuda::Shareable export_pool();

private:
    peer::Message ask(peer::Message request);
    std::vector<cuda::Shareable> ask_for_handles(peer::Type type, std::span<const Item> items);

    const Key& key_;
    Duration timeout_;
    std::shared_ptr<peer::Connection> owner_;
    std::optional<Error> unreachable_;
};

} // namespace ipcx::memory
