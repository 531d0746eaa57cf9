// One socket of the control channel, from an importer to an owner. Any thread may send on it; the
// channel's thread reads it.
#pragma once

#include "peer/message.h"
#include "peer/socket.h"
#include "util/clock.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

namespace ipcx::peer {

enum class Ending : uint8_t {
    none,
    goodbye, // The peer closed UCX, exited with status 0, or ended before its first word.
    died,
    refused, // One side would not go on; the peer may well be alive.
};

// For a peer that a signal or a debugger has stopped.
enum class IfStopped : uint8_t { wait, give_up };

class Connection;

// The answer to a question, once it arrives. If dropped, the answer is dropped too.
class Reply {
public:
    Reply(std::shared_ptr<Connection> connection, uint64_t sequence) noexcept;
    Reply(Reply&&) noexcept = default;
    Reply& operator=(Reply&&) = delete;
    ~Reply();

    // Throws if the connection ends or the time runs out. A peer that has let the time run out is
    // not waited for again until it is heard from.
    Message wait(Time deadline, IfStopped if_stopped = IfStopped::wait);

private:
    std::shared_ptr<Connection> connection_;
    uint64_t sequence_;
};

class Connection : public std::enable_shared_from_this<Connection> {
public:
    // `owner` is the process connected to, or nothing if we accepted the connection.
    // `timer` is the timerfd at which the channel's thread sends what has been held back.
    Connection(Descriptor socket, int epoll, int timer, const Identity& self,
               const std::optional<Identity>& owner);

    [[nodiscard]] bool is_outgoing() const { return outgoing_; }

    // On an accepted connection, known once the caller is trusted.
    [[nodiscard]] std::optional<Identity> peer() const;

    // Neither waits: what the socket has no room for is queued.
    void tell(Message message) noexcept;
    Reply ask(Message message);

    // Costs no system call: the message leaves within milliseconds, and before any later one.
    void tell_later(Message message) noexcept;

    [[nodiscard]] bool was_heard_from() const { return heard_from_; }

    void answer(uint64_t sequence, Message reply = Message()) noexcept;

    // Tells the peer why, and ends the connection.
    void refuse(Refusal refusal) noexcept;

    // Once a caller has shown a valid secret. Returns whether it is the first time.
    bool trust(const Identity& caller);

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
    [[nodiscard]] Ending ending() const;
    void close();

    // These need `mutex_`.
    void send(Message message);
    void send_held_back_locked();
    void send_last_word(Type type, uint64_t value) noexcept;
    void end(Ending ending, Refusal refusal = Refusal::garbled) noexcept;
    void update_interest() noexcept;

    const int epoll_;
    const int timer_;
    const Identity self_;
    const bool outgoing_;

    mutable std::mutex mutex_;
    std::condition_variable changed_;
    Descriptor socket_;
    std::optional<Identity> peer_;
    std::deque<Datagram> queued_;
    std::map<uint64_t, std::optional<Message>> replies_;
    uint64_t last_sequence_ = 0;
    std::atomic<bool> heard_from_{false};
    bool heard_goodbye_ = false;
    bool stalled_ = false;
    bool seen_stopped_ = false;
    Ending ending_ = Ending::none;
    Refusal refusal_ = Refusal::garbled;

    std::mutex held_back_mutex_; // Taken after `mutex_`, which is held while sending.
    std::vector<Message> held_back_;
    bool is_closed_ = false; // The timer may be gone.
};

} // namespace ipcx::peer
