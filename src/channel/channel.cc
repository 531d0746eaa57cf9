#include "channel/channel.h"

#include "util/log.h"
#include "util/status.h"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>
#include <limits>

namespace ipcx::channel {
namespace {

using namespace std::chrono_literals;

constexpr size_t max_unauthenticated = 256;
constexpr size_t max_events = 64;
constexpr Duration accept_pause = 100ms;

} // namespace

Channel::Channel(const Identity& self, ChannelSettings settings, ChannelHandler& handler)
    : self_(self), settings_(std::move(settings)), handler_(handler),
      thread_("ipcx-channel", [this] {
          serve();
          return Time::max();
      })
{
}

Channel::~Channel()
{
    stop();
}

void Channel::listen() noexcept
{
    if (!settled_.load(std::memory_order_acquire)) {
        const bool abstract = listen_in({});
        const bool directory = settings_.directory.empty() || listen_in(settings_.directory);
        settled_ = abstract && directory;
    }
}

// Returns whether the listener is settled.
bool Channel::listen_in(const std::string& directory) noexcept
{
    Lock lock(mutex_);
    Listener& listener = listeners_[directory.empty() ? 0 : 1];
    if (listener.settled) {
        return true;
    }
    try {
        start();
        listening_.reserve(listening_.size() + 1);
        Descriptor listening = listen_as(self_, directory);
        poll_for(listening.get(), EPOLL_CTL_ADD, EPOLLIN);
        listening_.push_back(std::move(listening));
        return listener.settled = true;
    } catch (...) {
        const Error error = current_error();
        remove_socket_file(self_, directory);
        const bool settled = listener.settled = error.status() != Status::no_memory;
        if (std::exchange(listener.warned, true)) {
            return settled;
        }
        lock.unlock();
        if (directory.empty()) {
            IPCX_LOG(warn, "cannot open the control channel: %s", error.what());
        } else {
            IPCX_LOG(warn, "cannot open the control channel in UCX_CUDA_IPCX_DIR='%s': %s",
                     directory.c_str(), error.what());
        }
        return settled;
    }
}

std::shared_ptr<Connection> Channel::connect(const Identity& exporter)
{
    const Lock lock(mutex_);
    if (const auto known = by_exporter_.find(exporter); known != by_exporter_.end()) {
        // After a refusal the exporter may well talk again, before the thread has tidied up.
        if (known->second->ending() != Ending::refused) {
            return known->second;
        }
        by_exporter_.erase(known);
    }
    Descriptor socket;
    try {
        socket = connect_to(exporter, settings_.directory);
    } catch (const Error&) {
        if (settings_.directory.empty()) {
            throw;
        }
        socket = connect_to(exporter, {});
    }
    start();
    auto connection = std::make_shared<Connection>(std::move(socket), epoll_.get(), timer_.get(),
                                                   self_, exporter);
    adopt(connection);
    return connection;
}

void Channel::prepare_exit(bool say_goodbye) noexcept
{
    const Lock lock(mutex_);
    if (say_goodbye) {
        for (const auto& [socket, connection] : by_socket_) {
            connection->say_goodbye();
        }
    }
    remove_socket_file(self_, settings_.directory);
}

void Channel::stop() noexcept
{
    Lock lock(mutex_);
    stopped_ = true;
    if (!is_open_.exchange(false)) {
        return;
    }
    lock.unlock();
    eventfd_write(wake_signal_.get(), 1);
    thread_.stop(Time::max());

    const Lock reader_lock(reader_mutex_);
    lock.lock();
    for (const auto& [socket, connection] : by_socket_) {
        connection->say_goodbye();
        connection->close();
    }
    by_socket_.clear();
    by_exporter_.clear();
    listening_.clear();
    remove_socket_file(self_, settings_.directory);
}

void Channel::after_fork_in_child() noexcept
{
    // No other thread exists here, and the connections' locks may be held for ever.
    for (const auto& [socket, connection] : by_socket_) {
        connection->socket_.reset();
    }
    listening_.clear();
    wake_signal_.reset();
    timer_.reset();
    epoll_.reset();
    stopped_ = true;
    is_open_ = false;
    after_fork_in_parent();
}

void Channel::start()
{
    if (stopped_) {
        throw Error(Status::no_channel, "this process is closing");
    }
    if (is_open_) {
        return;
    }
    epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
    wake_signal_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    timer_ = Descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    if (!epoll_ || !wake_signal_ || !timer_) {
        throw system_error(Status::no_channel, "epoll_create1");
    }
    poll_for(wake_signal_.get(), EPOLL_CTL_ADD, EPOLLIN);
    poll_for(timer_.get(), EPOLL_CTL_ADD, EPOLLIN);
    thread_.wake();
    is_open_ = true;
}

void Channel::poll_for(int descriptor, int operation, uint32_t events)
{
    epoll_event event{};
    event.events = events;
    event.data.fd = descriptor;
    if (epoll_ctl(epoll_.get(), operation, descriptor, &event) != 0) {
        throw system_error(Status::no_channel, "epoll_ctl");
    }
}

void Channel::adopt(const std::shared_ptr<Connection>& connection)
{
    const int number = connection->socket_.get();
    by_socket_.emplace(number, connection);
    try {
        if (connection->is_outgoing()) {
            by_exporter_.emplace(*connection->peer(), connection);
        }
        poll_for(number, EPOLL_CTL_ADD, EPOLLIN);
    } catch (...) {
        by_socket_.erase(number);
        std::erase_if(by_exporter_, [&](const auto& entry) { return entry.second == connection; });
        throw;
    }
}

void Channel::poll() noexcept
{
    if (!is_open_ || !reader_mutex_.try_lock()) {
        return;
    }
    const Lock lock(reader_mutex_, std::adopt_lock);
    std::array<epoll_event, max_events> events; // NOLINT(*-member-init): this is a fast path.
    const int count = is_open_ ? epoll_wait(epoll_.get(), events.data(), events.size(), 0) : 0;
    if (count > 1 || (count == 1 && events[0].data.fd != wake_signal_.get())) {
        attend_to(std::span(events).first(count));
        eventfd_write(wake_signal_.get(), 1); // A message may have given the thread a new timer.
    }
}

void Channel::serve() noexcept
{
    std::array<epoll_event, max_events> events{};
    for (std::span<const epoll_event> ready;;) {
        eventfd_t signals = 0;
        if (std::ranges::any_of(
                ready, [&](const auto& event) { return event.data.fd == wake_signal_.get(); }) &&
            eventfd_read(wake_signal_.get(), &signals) == 0 && !is_open_) {
            return;
        }
        int timeout = 0;
        try {
            const Lock lock(reader_mutex_);
            attend_to(ready);
            timeout = attend_to_timers();
        } catch (...) {
            IPCX_LOG(diag, "control channel: %s", current_error().what());
        }
        const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout);
        if (count < 0 && errno != EINTR) {
            IPCX_LOG(warn, "the control channel has stopped: %s",
                     system_error(Status::no_channel, "epoll_wait").what());
            return;
        }
        ready = std::span(events).first(std::max(count, 0));
    }
}

// Takes one message of each peer in turn, so that none can starve the others. An event may be out
// of date, because another reader may have come first, and then its descriptor has nothing to read.
void Channel::attend_to(std::span<const epoll_event> events) noexcept
{
    for (const epoll_event& event : events) {
        const int descriptor = event.data.fd;
        try {
            Lock lock(mutex_);
            if (descriptor == timer_.get()) {
                send_held_back();
            } else if (const auto found = by_socket_.find(descriptor); found != by_socket_.end()) {
                const std::shared_ptr<Connection> connection = found->second;
                lock.unlock();
                attend_to(connection, event.events);
            } else if (std::ranges::count(listening_, descriptor, &Descriptor::get) != 0) {
                accept_from(descriptor);
            }
        } catch (...) {
            IPCX_LOG(diag, "control channel: %s", current_error().what());
        }
    }
}

// Returns the milliseconds until the next timer, or -1: with no timer the thread sleeps.
int Channel::attend_to_timers()
{
    const Time now = Clock::now();
    while (!unauthenticated_.empty()) {
        const std::shared_ptr<Connection> connection = unauthenticated_.front().connection.lock();
        if (connection && !connection->peer() && connection->ending() == Ending::none) {
            if (now < unauthenticated_.front().deadline &&
                unauthenticated_.size() <= max_unauthenticated) {
                break;
            }
            // It may have spoken in time, while this thread was held up in the driver.
            attend_to(connection, EPOLLIN);
            if (!connection->peer()) {
                connection->refuse(Refusal::overloaded);
            }
        }
        unauthenticated_.pop_front();
    }
    if (resume_accepting_ && now >= *resume_accepting_) {
        resume_accepting_.reset();
        const Lock lock(mutex_);
        for (const Descriptor& listening : listening_) {
            poll_for(listening.get(), EPOLL_CTL_MOD, EPOLLIN);
        }
    }

    const Time next =
        std::min({handler_.before_sleep(now), resume_accepting_.value_or(Time::max()),
                  unauthenticated_.empty() ? Time::max() : unauthenticated_.front().deadline});
    if (next == Time::max()) {
        return -1;
    }
    const auto wait = std::chrono::ceil<std::chrono::milliseconds>(next - now);
    return static_cast<int>(std::min<int64_t>(wait.count(), std::numeric_limits<int>::max()));
}

void Channel::send_held_back()
{
    uint64_t expirations = 0;
    if (read(timer_.get(), &expirations, sizeof(expirations)) > 0) {
        for (const auto& [socket, connection] : by_socket_) {
            connection->send_held_back();
        }
    }
}

void Channel::accept_from(int listening)
{
    // Made first: a caller that is dropped without a word takes this process to have ended.
    std::shared_ptr<Connection> connection;
    try {
        connection = std::make_shared<Connection>(Descriptor(), epoll_.get(), timer_.get(), self_,
                                                  std::nullopt);
    } catch (const std::bad_alloc&) {
        pause_accepting(listening);
        return;
    }
    Descriptor& socket = connection->socket_;
    socket = Descriptor(accept4(listening, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
        if (errno != EAGAIN && errno != ECONNABORTED) {
            pause_accepting(listening);
        }
        return;
    }
    if (!is_same_user(socket)) {
        connection->refuse(Refusal::other_user);
        return;
    }
    try {
        unauthenticated_.push_back({connection, Clock::now() + settings_.timeout});
        adopt(connection);
    } catch (...) {
        connection->refuse(Refusal::overloaded);
    }
}

// Out of descriptors or memory: the listener would stay ready, and the thread would spin.
void Channel::pause_accepting(int listening)
{
    poll_for(listening, EPOLL_CTL_MOD, 0);
    resume_accepting_ = Clock::now() + accept_pause;
}

void Channel::attend_to(const std::shared_ptr<Connection>& connection, uint32_t events)
{
    try {
        if (connection->ending() == Ending::none && (events & EPOLLOUT) != 0) {
            connection->send_queued();
        }
        if (connection->ending() == Ending::none && (events & ~EPOLLOUT) != 0) {
            if (std::optional<Message> message = connection->receive(buffer_)) {
                handler_.on_message(connection, *message);
            }
        }
    } catch (...) {
        IPCX_LOG(diag, "closing a control connection: %s", current_error().what());
        connection->refuse(Refusal::overloaded);
    }
    if (connection->ending() != Ending::none) {
        forget(connection);
    }
}

void Channel::forget(const std::shared_ptr<Connection>& connection)
{
    const std::optional<Identity> peer = connection->peer();
    {
        const Lock lock(mutex_);
        by_socket_.erase(connection->socket_.get());
        if (const auto known = peer ? by_exporter_.find(*peer) : by_exporter_.end();
            known != by_exporter_.end() && known->second == connection) {
            by_exporter_.erase(known);
        }
        connection->close();
    }
    if (peer && connection->is_outgoing() && connection->ending() == Ending::died) {
        remove_socket_file(*peer, settings_.directory);
    }
    handler_.on_end(*connection, connection->ending());
}

} // namespace ipcx::channel
