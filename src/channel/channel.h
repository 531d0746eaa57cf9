// The control channel, over which ipcx's processes pass each other memory handles and notices, such
// as the notice that an allocation has been freed. The data of a transfer never travels on it.
//
// An exporter is a process that has packed a key (a UCT rkey) for its memory, and an importer is a
// process that has unpacked that key. The exporter listens on a Unix socket, and the importer
// connects to it. One process can be both.
#pragma once

#include "channel/connection.h"
#include "util/mutex.h"
#include "util/task.h"

#include <sys/epoll.h>

#include <atomic>
#include <string>

namespace ipcx::channel {

// The interface through which a Channel hands its events to the rest of ipcx. Only the channel's
// reader (see Channel) calls the members, and they must not wait for a peer.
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
//
// One thread at a time reads the sockets and calls the handler, and that thread is called the
// channel's reader. The reader is either ipcx-channel, or a thread of the program's inside `poll`.
class Channel {
public:
    Channel(const Identity& self, ChannelSettings settings, ChannelHandler& handler);
    Channel(const Channel&) = delete;
    Channel& operator=(const Channel&) = delete;
    ~Channel();

    [[nodiscard]] const Identity& self() const { return self_; }
    [[nodiscard]] Duration timeout() const { return settings_.timeout; }

    // Starts listening for importers, unless the channel listens already. A failure only logs one
    // warning, because an importer needs no channel to map memory whose IPC handle or fabric handle
    // is in the key itself. If the failure was a lack of descriptors or memory, the next call tries
    // again.
    void listen() noexcept;

    // Returns the open connection to `exporter`, or opens a new one. Throws if the exporter cannot
    // be reached or the channel has been stopped.
    std::shared_ptr<Connection> connect(const Identity& exporter);

    // Handles whatever has arrived, unless another thread is the reader, and never sleeps. If a
    // thread of the program's spins on UCX's progress call and shares a core with ipcx-channel,
    // ipcx-channel may not run for milliseconds. So progress calls use this function to answer the
    // peers that would wait meanwhile.
    void poll() noexcept;

    // Removes the socket's file from a process that is about to exit, and sends every peer a
    // goodbye if `say_goodbye` is set. A peer that has had a message from this process, and gets no
    // goodbye, concludes that this process has died.
    void prepare_exit(bool say_goodbye) noexcept;

    // Ends the channel's thread, sends every peer a goodbye, and closes every connection.
    void stop() noexcept;

    // The fork handlers. The child closes its copies of the sockets, because the peers would not
    // see the parent die while the child kept them open. A fork waits for the request that is being
    // answered, because the child's copies of the reply's file descriptors would keep this
    // process's chunks allocated.
    void before_fork() IPCX_NO_THREAD_SAFETY_ANALYSIS
    {
        reader_mutex_.lock();
        mutex_.lock();
    }
    void after_fork_in_parent() IPCX_NO_THREAD_SAFETY_ANALYSIS
    {
        mutex_.unlock();
        reader_mutex_.unlock();
    }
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
    int attend_to_timers() IPCX_REQUIRES(reader_mutex_);
    void attend_to(std::span<const epoll_event> events) noexcept IPCX_REQUIRES(reader_mutex_);
    void accept_from(int listening) IPCX_REQUIRES(reader_mutex_, mutex_);
    void pause_accepting(int listening) IPCX_REQUIRES(reader_mutex_, mutex_);
    void attend_to(const std::shared_ptr<Connection>& connection, uint32_t events)
        IPCX_REQUIRES(reader_mutex_);
    void forget(const std::shared_ptr<Connection>& connection);

    const Identity self_;
    const ChannelSettings settings_;
    ChannelHandler& handler_;

    // The descriptors that the channel's thread sleeps on. These three members are set under
    // `mutex_` before `is_open_` becomes true, and are constant from then on.
    Descriptor epoll_;
    Descriptor wake_signal_;
    Descriptor timer_;

    // True from the start of the channel's thread until the channel is stopped.
    std::atomic<bool> is_open_{false};

    // True once every Listener in use is settled, so that `listen` has nothing left to do.
    std::atomic<bool> settled_{false};

    Mutex mutex_{LockRank::channel};

    // The first Listener is for the abstract namespace, and the second is for the directory.
    std::array<Listener, 2> listeners_ IPCX_GUARDED_BY(mutex_);

    bool stopped_ IPCX_GUARDED_BY(mutex_) = false;
    std::vector<Descriptor> listening_ IPCX_GUARDED_BY(mutex_);
    std::map<int, std::shared_ptr<Connection>> by_socket_ IPCX_GUARDED_BY(mutex_);
    std::map<Identity, std::shared_ptr<Connection>> by_exporter_ IPCX_GUARDED_BY(mutex_);

    // The thread that holds this lock is the channel's reader.
    Mutex reader_mutex_{LockRank::channel_reader};

    // The accepted connections that have yet to authenticate, oldest first.
    std::deque<Unauthenticated> unauthenticated_ IPCX_GUARDED_BY(reader_mutex_);

    // The time at which to accept connections again, after descriptors or memory have run out.
    std::optional<Time> resume_accepting_ IPCX_GUARDED_BY(reader_mutex_);

    // The bytes of the message that is being received.
    std::array<std::byte, max_message_size> buffer_ IPCX_GUARDED_BY(reader_mutex_){};

    Task thread_; // Its one step is `serve`, which returns when the channel is stopped.
};

} // namespace ipcx::channel
