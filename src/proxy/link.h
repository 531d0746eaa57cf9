// What joins a requester's thread to the thread that serves it: a socket of their own, and host
// memory that both map. The requester makes both, and sends them over the control channel.
#pragma once

#include "proxy/process.h"
#include "proxy/threads.h"

namespace ipcx::proxy {

// Owns one end. For one thread; every member but the destructor throws if it fails.
class Link {
public:
    // Only the pages that are used take memory.
    static constexpr size_t host_buffer_size = size_t{8} << 20;

    // The requester's end. Does not wait for the owner.
    Link(const Process& process, const Threads& threads, const channel::Identity& owner,
         const channel::AccessToken& token);
    // The owner's end, from the descriptors that the other has sent.
    Link(const Process& process, const Threads& threads,
         std::shared_ptr<channel::Connection> connection, std::span<Descriptor> descriptors);
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link();

    // As this process's own memory.
    [[nodiscard]] importer::UnpackedRkey& host_buffer() const { return *host_rkey_; }

    // The other end has read the last message, so there is room for this one. If it has closed,
    // `receive` shows that.
    void send(std::span<const std::byte> bytes);

    // Waits for as long as the other process lives, and gives nothing once that end is closed.
    // Once `is_cancelled` is set, this end says no more, which `is_wanted` shows to the other.
    std::span<const std::byte> receive(std::span<std::byte> buffer,
                                       const std::atomic<bool>& is_cancelled = false);
    [[nodiscard]] bool is_wanted() const;

    // Why the other end has closed. The control channel may take up to the time limit to tell.
    [[nodiscard]] Error explain_end(bool waits) const;

private:
    struct Unmap {
        void operator()(void* pages) const;
    };

    void map(const Descriptor& memory);
    [[nodiscard]] bool has_peer_ended() const;

    const Process& process_;
    const Threads& threads_;
    std::shared_ptr<channel::Connection> connection_;
    Descriptor socket_;
    std::unique_ptr<void, Unmap> pages_;
    importer::RkeyHandle host_rkey_;
};

} // namespace ipcx::proxy
