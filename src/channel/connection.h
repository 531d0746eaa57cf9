// One socket of the control channel, from an importer to an exporter. Any thread may send on it;
// the channel's thread reads it.
#pragma once

#include "channel/message.h"
#include "channel/socket.h"
#include "util/clock.h"
#include "util/mutex.h"

#include <atomic>
#include <deque>
#include <map>
#include <memory>

namespace ipcx::channel {

enum class Ending : uint8_t {
    none,
    goodbye, // The peer closed UCX, exited with status 0, or ended before its first word.
    died,
    refused, // One side would not go on; the peer may well be alive.
};

// For a peer that a signal or a debugger has stopped.
enum class IfStopped : uint8_t { wait, give_up };

class Connection;

// The reply to a request, once it arrives. If this is destroyed first, the reply is dropped. For
// one thread at a time.
class Reply {
public:
    Reply(std::shared_ptr<Connection> connection, uint64_t sequence) noexcept;
    Reply(Reply&&) noexcept = default;
    Reply& operator=(Reply&&) = delete;
    ~Reply();

    // Throws if the connection ends or the time runs out. A peer that has let the time run out is
    // not waited for again until it is heard from.
    Message wait(Time deadline, IfStopped if_stopped = IfStopped::wait);

    [[nodiscard]] bool has_come() const;

private:
    std::shared_ptr<Connection> connection_;
    uint64_t sequence_;
};

// Owns the socket and the messages that wait for room in it. For any thread. Of the public members
// only `request` throws, when memory or the queue runs out.
class Connection : public std::enable_shared_from_this<Connection> {
public:
    // `exporter` is the process connected to, or nothing if we accepted the connection.
    // `timer` is the timerfd at which the channel's thread sends what has been held back.
    Connection(Descriptor socket, int epoll, int timer, const Identity& self,
               const std::optional<Identity>& exporter);

    [[nodiscard]] bool is_outgoing() const { return outgoing_; }

    // On an accepted connection, known once the caller is trusted.
    [[nodiscard]] std::optional<Identity> peer() const;

    // Neither waits: what the socket has no room for is queued.
    void send(Message message) noexcept;
    Reply request(Message message);

    // Costs no system call: the message leaves within milliseconds, and before any later one.
    void send_later(Message message) noexcept;

    [[nodiscard]] bool was_heard_from() const { return heard_from_; }
    [[nodiscard]] Ending ending() const;

    void reply(uint64_t sequence, Message message = Message()) noexcept;

    // Tells the peer why, and ends the connection.
    void refuse(Refusal refusal) noexcept;

    // Once a caller has shown a valid MAC. Returns whether it is the first time.
    bool authenticate(const Identity& caller);

private:
    friend class Channel;
    friend class Reply;

    struct Datagram {
        std::vector<std::byte> bytes;
        std::vector<Descriptor> descriptors;
    };

    // For the channel's thread. Gives a message unless it is a reply or there is none.
    std::optional<Message> receive(std::span<std::byte> buffer);
    void send_queued();
    void send_held_back();
    void say_goodbye() noexcept;
    void close();

    void transmit(Message message) IPCX_REQUIRES(mutex_);
    void send_held_back_locked() IPCX_REQUIRES(mutex_);
    void send_last_word(Type type, uint64_t value) noexcept IPCX_REQUIRES(mutex_);
    void end(Ending ending, Refusal refusal = Refusal::garbled) noexcept IPCX_REQUIRES(mutex_);
    void update_interest() noexcept IPCX_REQUIRES(mutex_);

    const int epoll_;
    const int timer_;
    const Identity self_;
    const bool outgoing_;

    mutable Mutex mutex_{LockRank::connection};
    ConditionVariable changed_;
    Descriptor socket_; // Only the channel's thread changes it; other threads need the lock.
    std::optional<Identity> peer_ IPCX_GUARDED_BY(mutex_);
    std::deque<Datagram> queued_ IPCX_GUARDED_BY(mutex_);
    std::map<uint64_t, std::optional<Message>> replies_ IPCX_GUARDED_BY(mutex_);
    uint64_t last_sequence_ IPCX_GUARDED_BY(mutex_) = 0;
    std::atomic<bool> heard_from_{false};
    bool heard_goodbye_ IPCX_GUARDED_BY(mutex_) = false;
    bool stalled_ IPCX_GUARDED_BY(mutex_) = false;
    bool seen_stopped_ IPCX_GUARDED_BY(mutex_) = false;
    Ending ending_ IPCX_GUARDED_BY(mutex_) = Ending::none;
    Refusal refusal_ IPCX_GUARDED_BY(mutex_) = Refusal::garbled;

    // Taken after `mutex_`, which is held while sending.
    Mutex held_back_mutex_{LockRank::held_back};
    std::vector<Message> held_back_ IPCX_GUARDED_BY(held_back_mutex_);
    bool is_closed_ IPCX_GUARDED_BY(held_back_mutex_) = false; // The timer may be gone.
};

} // namespace ipcx::channel
