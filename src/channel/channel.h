// The control channel: this process's listening sockets, its connections, and the thread that
// serves them. It passes handles and notices; data never travels on it.
#pragma once

#include "channel/connection.h"
#include "util/mutex.h"

#include <atomic>
#include <string>
#include <thread>

namespace ipcx::channel {

// Called on the channel's thread, with no lock held. Must not wait for a peer.
class ChannelHandler {
public:
    virtual void on_message(const std::shared_ptr<Connection>& connection, Message& message) = 0;
    virtual void on_end(const Connection& connection, Ending ending) = 0;
    // Called whenever the thread is about to sleep. Returns the time by which to call it again.
    virtual Time before_sleep(Time /*now*/) noexcept { return Time::max(); }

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

// Owns the sockets and the thread ipcx-channel, and has neither until it is first used. For any
// thread; only `connect` throws.
class Channel {
public:
    Channel(const Identity& self, ChannelSettings settings, ChannelHandler& handler);
    Channel(const Channel&) = delete;
    Channel& operator=(const Channel&) = delete;
    ~Channel();

    [[nodiscard]] const Identity& self() const { return self_; }
    [[nodiscard]] Duration timeout() const { return settings_.timeout; }

    // A failure is one warning: keys that need no channel still work. If descriptors or memory ran
    // out, the next call tries again.
    void listen() noexcept;

    // The open connection to `exporter`, or a new one. Throws if there can be none.
    std::shared_ptr<Connection> connect(const Identity& exporter);

    // For a process that is about to exit. Without a goodbye, its peers take that for a death.
    void prepare_exit(bool say_goodbye) noexcept;

    // Says goodbye, and ends the thread and every connection.
    void stop() noexcept;

    // Around fork. The child must let go of the sockets, or it would hide its parent's death.
    void before_fork() IPCX_NO_THREAD_SAFETY_ANALYSIS { mutex_.lock(); }
    void after_fork_in_parent() IPCX_NO_THREAD_SAFETY_ANALYSIS { mutex_.unlock(); }
    void after_fork_in_child() noexcept IPCX_NO_THREAD_SAFETY_ANALYSIS;

private:
    struct Unauthenticated {
        std::weak_ptr<Connection> connection;
        Time deadline;
    };

    // The abstract namespace, or the directory.
    struct Listener {
        bool settled = false; // It listens, or never will.
        bool warned = false;
    };

    void start() IPCX_REQUIRES(mutex_);
    void send_held_back() IPCX_REQUIRES(mutex_);
    void poll_for(int descriptor, int operation, uint32_t events) IPCX_REQUIRES(mutex_);
    void adopt(const std::shared_ptr<Connection>& connection) IPCX_REQUIRES(mutex_);

    bool listen_in(const std::string& directory) noexcept;
    void serve() noexcept;
    int attend_to_timers(std::span<std::byte> buffer);
    void accept_from(int listening) IPCX_REQUIRES(mutex_);
    void pause_accepting(int listening) IPCX_REQUIRES(mutex_);
    void attend_to(const std::shared_ptr<Connection>& connection, uint32_t events,
                   std::span<std::byte> buffer);
    void forget(const std::shared_ptr<Connection>& connection);

    const Identity self_;
    const ChannelSettings settings_;
    ChannelHandler& handler_;

    // Set under `mutex_` before the thread starts, and constant while it runs.
    Descriptor epoll_;
    Descriptor stop_signal_;
    Descriptor timer_;
    std::thread thread_;

    std::atomic<bool> settled_{false}; // Both listeners are.
    Mutex mutex_{LockRank::channel};
    std::array<Listener, 2> listeners_ IPCX_GUARDED_BY(mutex_); // Abstract, and in the directory.
    bool stopped_ IPCX_GUARDED_BY(mutex_) = false;
    std::vector<Descriptor> listening_ IPCX_GUARDED_BY(mutex_);
    std::map<int, std::shared_ptr<Connection>> by_socket_ IPCX_GUARDED_BY(mutex_);
    std::map<Identity, std::shared_ptr<Connection>> by_exporter_ IPCX_GUARDED_BY(mutex_);

    // The thread's own.
    std::deque<Unauthenticated> unauthenticated_; // Callers that have yet to show a MAC.
    std::optional<Time> resume_accepting_;
};

} // namespace ipcx::channel
