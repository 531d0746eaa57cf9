// The control channel: this process's listening sockets, its connections, and the thread that
// serves them. It passes handles and notices; data never travels on it.
#pragma once

#include "peer/connection.h"

#include <atomic>
#include <string>
#include <thread>

namespace ipcx::peer {

// Called on the channel's thread, with no lock held. Must not wait for a peer.
class ChannelHandler {
public:
    virtual void on_message(const std::shared_ptr<Connection>& connection, Message& message) = 0;
    virtual void on_end(const Connection& connection, Ending ending) = 0;

protected:
    ChannelHandler() = default;
    ChannelHandler(const ChannelHandler&) = default;
    ChannelHandler& operator=(const ChannelHandler&) = default;
    ~ChannelHandler() = default;
};

struct ChannelSettings {
    std::string directory; // Empty: the abstract namespace alone.
    Duration timeout = std::chrono::seconds(2);
};

// Opens nothing and starts no thread until it is first used.
class Channel {
public:
    Channel(const Identity& self, ChannelSettings settings, ChannelHandler& handler);
    Channel(const Channel&) = delete;
    Channel& operator=(const Channel&) = delete;
    ~Channel();

    [[nodiscard]] Duration timeout() const { return settings_.timeout; }

    // A failure is one warning: keys that need no channel still work. If descriptors or memory ran
    // out, the next call tries again.
    void listen() noexcept;

    // The open connection to `owner`, or a new one. Throws if there can be none.
    std::shared_ptr<Connection> connect(const Identity& owner);

    // For a process that is about to exit. Without a goodbye, its peers take that for a death.
    void prepare_exit(bool say_goodbye) noexcept;

    // Says goodbye, and ends the thread and every connection.
    void stop() noexcept;

    // Around fork. The child must let go of the sockets, or it would hide its parent's death.
    void before_fork() { mutex_.lock(); }
    void after_fork_in_parent() { mutex_.unlock(); }
    void after_fork_in_child() noexcept;

private:
    struct Stranger {
        std::weak_ptr<Connection> connection;
        Time deadline;
    };

    // The abstract namespace, or the directory.
    struct Venue {
        bool settled = false; // It has a listener, or never will.
        bool warned = false;
    };

    // These need `mutex_`.
    void start();
    void send_held_back();
    void watch(int descriptor, int operation, uint32_t events);
    void adopt(const std::shared_ptr<Connection>& connection);

    bool listen_in(const std::string& directory, Venue& venue) noexcept;
    void serve() noexcept;
    int attend_to_timers(std::span<std::byte> buffer);
    void accept_from(int listener);
    void pause_accepting(int listener);
    void attend_to(const std::shared_ptr<Connection>& connection, uint32_t events,
                   std::span<std::byte> buffer);
    void forget(const std::shared_ptr<Connection>& connection);

    const Identity self_;
    const ChannelSettings settings_;
    ChannelHandler& handler_;

    std::atomic<bool> settled_{false}; // Both venues are.
    std::mutex mutex_;
    Venue abstract_;
    Venue directory_;
    bool stopped_ = false;
    Descriptor epoll_;
    Descriptor stop_signal_;
    Descriptor timer_;
    std::thread thread_;
    std::vector<Descriptor> listeners_;
    std::map<int, std::shared_ptr<Connection>> by_socket_;
    std::map<Identity, std::shared_ptr<Connection>> by_owner_;

    // The thread's own.
    std::deque<Stranger> strangers_; // Callers that have yet to show a secret.
    std::optional<Time> resume_accepting_;
};

} // namespace ipcx::peer
