// The control channel, over which ipcx's processes pass each other memory handles and notices, such
// as the notice that an allocation has been freed. The data of a transfer never travels on it.
//
// An exporter is a process that has packed a key for its memory, and an importer is a process that
// has unpacked that key. The exporter listens on a Unix socket, and the importer connects to it.
// One process can be both.
#pragma once

#include "channel/connection.h"
#include "util/mutex.h"
#include "util/task.h"

#include <atomic>
#include <string>

namespace ipcx::channel {

// The interface through which a Channel hands its events to the rest of ipcx. Every member is
// called on the channel's thread, with no lock held, and must not wait for a peer.
class ChannelHandler {
public:
    // Handles one message from a peer. Replies, goodbyes and refusals do not come here, because the
    // Connection handles those itself.
    virtual void on_message(const std::shared_ptr<Connection>& connection, Message& message) = 0;

    // Reports that a connection has ended and that its socket has been closed.
    virtual void on_end(const Connection& connection, Ending ending) = 0;

    // Called whenever the channel's thread is about to sleep. Returns the time by which the thread
    // must call this function again.
    virtual Time before_sleep(Time /*now*/) noexcept { return Time::max(); }

protected:
    ChannelHandler() = default;
    ChannelHandler(const ChannelHandler&) = default;
    ChannelHandler& operator=(const ChannelHandler&) = default;
    ~ChannelHandler() = default;
};

// The user's settings for the control channel.
struct ChannelSettings {
    // A directory in which the process listens as well as in Linux's abstract socket namespace. If
    // the string is empty, the process uses the abstract namespace alone.
    std::string directory;

    // The time limit for waiting on a peer. A process that connects to this one must also
    // authenticate within this time.
    Duration timeout = std::chrono::seconds(2);
};

// This process's end of the control channel: it accepts connections from importers, opens
// connections to exporters, and passes what arrives to a ChannelHandler.
//
// A Channel owns the sockets and the thread ipcx-channel that serves them, and has neither until it
// is first used. Any thread may call a Channel, and only `connect` throws.
class Channel {
public:
    Channel(const Identity& self, ChannelSettings settings, ChannelHandler& handler);
    Channel(const Channel&) = delete;
    Channel& operator=(const Channel&) = delete;
    ~Channel();

    [[nodiscard]] const Identity& self() const { return self_; }
    [[nodiscard]] Duration timeout() const { return settings_.timeout; }

    // Starts listening for importers, unless the channel listens already. A failure only logs one
    // warning, because a key that holds its memory's handle works without the channel. If the
    // failure was a lack of descriptors or memory, the next call tries again.
    void listen() noexcept;

    // Returns the open connection to `exporter`, or opens a new one. Throws if the exporter cannot
    // be reached or the channel has been stopped.
    std::shared_ptr<Connection> connect(const Identity& exporter);

    // Removes the socket's file from a process that is about to exit, and sends every peer a
    // goodbye if `say_goodbye` is set. A peer that gets no goodbye concludes that this process has
    // died.
    void prepare_exit(bool say_goodbye) noexcept;

    // Ends the channel's thread, sends every peer a goodbye, and closes every connection.
    void stop() noexcept;

    // The fork handlers. The child closes its copies of the sockets, because the peers would not
    // see the parent die while the child kept them open.
    void before_fork() IPCX_NO_THREAD_SAFETY_ANALYSIS { mutex_.lock(); }
    void after_fork_in_parent() IPCX_NO_THREAD_SAFETY_ANALYSIS { mutex_.unlock(); }
    void after_fork_in_child() noexcept IPCX_NO_THREAD_SAFETY_ANALYSIS;

private:
    // An accepted connection whose peer has yet to authenticate (see Connection::authenticate), and
    // the time at which the channel will refuse that peer.
    struct Unauthenticated {
        std::weak_ptr<Connection> connection;
        Time deadline;
    };

    // The state of listening in one place: either the abstract namespace or the directory.
    struct Listener {
        bool settled = false; // True once the socket listens, or has failed for good.
        bool warned = false;  // True once a failure to listen has been logged.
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

    // The descriptors that the channel's thread sleeps on. These three members are set under
    // `mutex_` before the thread starts, and are constant while it runs.
    Descriptor epoll_;
    Descriptor stop_signal_;
    Descriptor timer_;

    // True once every Listener in use is settled, so that `listen` has nothing left to do.
    std::atomic<bool> settled_{false};

    Mutex mutex_{LockRank::channel};

    // The first Listener is for the abstract namespace, and the second is for the directory.
    std::array<Listener, 2> listeners_ IPCX_GUARDED_BY(mutex_);

    bool started_ IPCX_GUARDED_BY(mutex_) = false;
    bool stopped_ IPCX_GUARDED_BY(mutex_) = false;
    std::vector<Descriptor> listening_ IPCX_GUARDED_BY(mutex_);
    std::map<int, std::shared_ptr<Connection>> by_socket_ IPCX_GUARDED_BY(mutex_);
    std::map<Identity, std::shared_ptr<Connection>> by_exporter_ IPCX_GUARDED_BY(mutex_);

    // The accepted connections that have yet to authenticate, oldest first. Only the channel's
    // thread uses this list.
    std::deque<Unauthenticated> unauthenticated_;

    // The time at which to accept connections again, after descriptors or memory have run out. Only
    // the channel's thread uses this member.
    std::optional<Time> resume_accepting_;

    Task thread_; // Its one step is `serve`, which returns when the channel is stopped.
};

} // namespace ipcx::channel
