// One connection of the control channel, which an importer has opened to an exporter (see
// channel.h). Messages travel on it in both directions.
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

// How a connection has ended.
enum class Ending : uint8_t {
    // The connection is still open.
    none,
    // The peer closed UCX, exited with status 0, or ended before it had sent any message.
    goodbye,
    // The peer's socket closed without a goodbye, after the peer had sent a message.
    died,
    // One of the two processes chose to end the connection. The peer may well be alive.
    refused,
};

// What Reply::wait does if a signal or a debugger has stopped the peer: wait until the deadline, or
// give up as soon as it sees that the peer is stopped.
enum class IfStopped : uint8_t { wait, give_up };

class Connection;

// Lets the sender of a request wait for the peer's reply, or check whether it has arrived. If the
// Reply object is destroyed first, the reply is dropped on arrival. One thread at a time may use a
// Reply.
class Reply {
public:
    Reply(std::shared_ptr<Connection> connection, uint64_t sequence) noexcept;
    Reply(Reply&&) noexcept = default;
    Reply& operator=(Reply&&) = delete;
    ~Reply();

    // Waits for the reply and returns it. Throws if the connection ends or the deadline passes
    // first. Once a peer has missed a deadline, later waits on its connection fail at once, until a
    // message from that peer arrives.
    Message wait(Time deadline, IfStopped if_stopped = IfStopped::wait);

    [[nodiscard]] bool has_come() const;

private:
    std::shared_ptr<Connection> connection_;
    uint64_t sequence_;
};

// Sends messages to one peer, and matches the peer's replies with their requests.
//
// A Connection owns the socket and the messages that wait for room in it. Any thread may send, and
// only the channel's reader reads the socket. Of the public members only `request` throws, when
// memory has run out or the send queue is full.
class Connection : public std::enable_shared_from_this<Connection> {
public:
    // `exporter` is the process that this one has connected to, and is empty if this process
    // accepted the connection. `epoll` is the channel's epoll descriptor. `timer` is the timerfd
    // that makes the channel's reader send the messages that `send_later` has held back.
    Connection(Descriptor socket, int epoll, int timer, const Identity& self,
               const std::optional<Identity>& exporter);

    // Whether this process opened the connection, and so is its importer.
    [[nodiscard]] bool is_outgoing() const { return outgoing_; }

    // Returns the identity of the process at the other end. On an accepted connection the identity
    // is unknown until `authenticate` has been called.
    [[nodiscard]] std::optional<Identity> peer() const;

    // `send` sends a message that needs no reply, and `request` sends one that does. Neither
    // function waits: a message for which the socket has no room is queued.
    void send(Message message) noexcept;
    Reply request(Message message);

    // Holds a message back, so that the caller does not pay for the system call that sends it. The
    // message leaves within milliseconds, and before any message that is sent later.
    void send_later(Message message) noexcept;

    // Whether any message has arrived from the peer.
    [[nodiscard]] bool was_heard_from() const { return heard_from_; }

    [[nodiscard]] Ending ending() const;

    // Answers the peer's request that had this sequence number. Does nothing if the number is zero,
    // which means that the peer wants no reply.
    void reply(uint64_t sequence, Message message = Message()) noexcept;

    // Ends the connection, and tells the peer the reason.
    void refuse(Refusal refusal) noexcept;

    // Records the identity of the process that opened an accepted connection. The exporter calls
    // this function once that process has proved that it holds a key, by a valid AccessToken or by
    // the secret id of a live registration or user mapping (see rkey/packed_rkey.h). Returns true
    // the first time only.
    bool authenticate(const Identity& caller);

private:
    friend class Channel;
    friend class Reply;

    struct Datagram {
        std::vector<std::byte> bytes;
        std::vector<Descriptor> descriptors;
    };

    // Reads one datagram for the channel's reader. Returns the message if it is for the
    // ChannelHandler. Returns nothing if no valid message was waiting, or if the message was a
    // reply, a goodbye or a refusal.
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

    // Only the channel's reader changes `socket_`. Other threads must hold `mutex_` to use it.
    Descriptor socket_;

    std::optional<Identity> peer_ IPCX_GUARDED_BY(mutex_);
    std::deque<Datagram> queued_ IPCX_GUARDED_BY(mutex_);
    std::map<uint64_t, std::optional<Message>> replies_ IPCX_GUARDED_BY(mutex_);
    uint64_t last_sequence_ IPCX_GUARDED_BY(mutex_) = 0;
    std::atomic<bool> heard_from_{false};
    bool heard_goodbye_ IPCX_GUARDED_BY(mutex_) = false;

    // True if the peer has missed a deadline and has sent nothing since.
    bool stalled_ IPCX_GUARDED_BY(mutex_) = false;

    // True if a signal or a debugger had stopped the peer when Reply::wait last looked.
    bool seen_stopped_ IPCX_GUARDED_BY(mutex_) = false;

    Ending ending_ IPCX_GUARDED_BY(mutex_) = Ending::none;
    Refusal refusal_ IPCX_GUARDED_BY(mutex_) = Refusal::garbled;

    // Guards the messages that `send_later` has held back. This lock is separate from `mutex_`,
    // which is held while a message is sent. A thread that needs both takes `mutex_` first.
    Mutex held_back_mutex_{LockRank::held_back};

    std::vector<Message> held_back_ IPCX_GUARDED_BY(held_back_mutex_);

    // True once `close` has run. From then on `timer_` must not be used, because the channel may
    // have closed it.
    bool is_closed_ IPCX_GUARDED_BY(held_back_mutex_) = false;
};

} // namespace ipcx::channel
