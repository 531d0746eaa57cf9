#include "channel/connection.h"

#include "util/status.h"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

namespace ipcx::channel {
namespace {

// A stopped peer is owed at most one message for each allocation that it has mapped.
constexpr size_t max_queued = size_t{1} << 20;

// A running peer mostly answers sooner.
constexpr Duration first_look_at_peer = std::chrono::microseconds(500);
constexpr itimerspec hold_back_time{.it_interval = {}, .it_value = {0, 1'000'000}};

bool can_join(const Message& earlier, const Message& later)
{
    return earlier.header.type == Type::freed && later.header.type == Type::freed &&
           earlier.header.gpu == later.header.gpu &&
           earlier.chunks.size() + later.chunks.size() <= max_chunks_in_message;
}

} // namespace

Reply::Reply(std::shared_ptr<Connection> connection, uint64_t sequence) noexcept
    : connection_(std::move(connection)), sequence_(sequence)
{
}

Reply::~Reply()
{
    if (connection_) {
        const Lock lock(connection_->mutex_);
        connection_->replies_.erase(sequence_);
    }
}

Message Reply::wait(Time deadline, IfStopped if_stopped)
{
    Connection& connection = *connection_;
    Lock lock(connection.mutex_);
    std::optional<Message>& reply = connection.replies_.at(sequence_);
    const auto is_settled = [&]() IPCX_REQUIRES(connection.mutex_) {
        return reply || connection.stalled_ || connection.ending_ != Ending::none;
    };
    for (Duration step = first_look_at_peer; if_stopped == IfStopped::give_up; step *= 2) {
        const Time next = Clock::now() + (connection.seen_stopped_ ? Duration::zero() : step);
        if (next >= deadline || connection.changed_.wait_until(lock, next, is_settled)) {
            break;
        }
        if ((connection.seen_stopped_ = is_peer_stopped(connection.socket_))) {
            throw Error(Status::timed_out, "the peer is stopped");
        }
        step = std::min<Duration>(step, std::chrono::milliseconds(10));
    }
    connection.changed_.wait_until(lock, deadline, is_settled);
    if (reply) {
        return std::move(*reply);
    }
    if (connection.ending_ == Ending::refused) {
        throw Error(Status::no_channel, "%s", describe(connection.refusal_));
    }
    if (connection.ending_ != Ending::none) {
        throw Error(Status::peer_gone, "the peer has ended");
    }
    connection.stalled_ = true;
    connection.changed_.notify_all();
    throw Error(Status::timed_out, "the peer does not answer on its control channel");
}

bool Reply::has_come() const
{
    const Lock lock(connection_->mutex_);
    return connection_->replies_.at(sequence_).has_value();
}

Connection::Connection(Descriptor socket, int epoll, int timer, const Identity& self,
                       const std::optional<Identity>& exporter)
    : epoll_(epoll), timer_(timer), self_(self), outgoing_(exporter.has_value()),
      socket_(std::move(socket)), peer_(exporter)
{
}

std::optional<Identity> Connection::peer() const
{
    const Lock lock(mutex_);
    return peer_;
}

void Connection::send(Message message) noexcept
{
    try {
        const Lock lock(mutex_);
        send_held_back_locked();
        transmit(std::move(message));
    } catch (...) {
        // The peer must not go on as if it had missed nothing.
        refuse(Refusal::overloaded);
    }
}

void Connection::send_later(Message message) noexcept
{
    try {
        const Lock lock(held_back_mutex_);
        if (is_closed_) {
            return;
        }
        if (held_back_.empty()) {
            timerfd_settime(timer_, 0, &hold_back_time, nullptr);
        } else if (Message& last = held_back_.back(); can_join(last, message)) {
            last.chunks.insert(last.chunks.end(), message.chunks.begin(), message.chunks.end());
            last.header.value = message.header.value;
            return;
        }
        held_back_.push_back(std::move(message));
    } catch (...) {
        refuse(Refusal::overloaded);
    }
}

Reply Connection::request(Message message)
{
    Lock lock(mutex_);
    const uint64_t sequence = ++last_sequence_;
    replies_[sequence];
    lock.unlock();

    Reply reply(shared_from_this(), sequence);
    message.header.sequence = sequence;
    const Lock again(mutex_);
    send_held_back_locked();
    transmit(std::move(message));
    return reply;
}

void Connection::reply(uint64_t sequence, Message message) noexcept
{
    if (sequence != 0) {
        message.header.sequence = sequence;
        send(std::move(message));
    }
}

void Connection::refuse(Refusal refusal) noexcept
{
    const Lock lock(mutex_);
    send_last_word(Type::refused, static_cast<uint64_t>(refusal));
    end(Ending::refused, refusal);
}

bool Connection::authenticate(const Identity& caller)
{
    const Lock lock(mutex_);
    const bool first = !peer_;
    if (first) {
        peer_ = caller;
    }
    return first;
}

std::optional<Message> Connection::receive(std::span<std::byte> buffer)
{
    std::vector<Descriptor> descriptors;
    const Io io = receive_datagram(socket_, buffer, descriptors);
    if (io == Io::would_block) {
        return std::nullopt;
    }
    Refusal refusal = Refusal::garbled;
    std::optional<Message> message = io == Io::done ? decode(buffer, refusal) : std::nullopt;
    if (!message && io != Io::closed) {
        refuse(refusal);
        return std::nullopt;
    }

    const Lock lock(mutex_);
    if (!message) {
        // A listener drops its waiting callers without a word, whether it closes or dies.
        end(heard_from_ && !heard_goodbye_ ? Ending::died : Ending::goodbye);
        return std::nullopt;
    }
    heard_from_ = true;
    stalled_ = false;
    message->descriptors = std::move(descriptors);
    switch (message->header.type) {
    case Type::goodbye:
        heard_goodbye_ = true;
        return std::nullopt;
    case Type::refused:
        end(Ending::refused, static_cast<Refusal>(message->header.value));
        return std::nullopt;
    case Type::reply:
        if (const auto asked = replies_.find(message->header.sequence); asked != replies_.end()) {
            asked->second = std::move(message);
            changed_.notify_all();
        }
        return std::nullopt;
    default:
        return message;
    }
}

void Connection::send_queued()
{
    const Lock lock(mutex_);
    while (!queued_.empty()) {
        Datagram& next = queued_.front();
        const Io io = send_datagram(socket_, next.bytes, next.descriptors);
        if (io == Io::would_block) {
            break;
        }
        if (io == Io::failed && !next.descriptors.empty()) {
            // Too many are in flight. The peer sees that they are missing, and gives up the import.
            next.descriptors.clear();
            continue;
        }
        if (io == Io::failed) {
            throw system_error(Status::no_memory, "sendmsg");
        }
        queued_.pop_front();
    }
    update_interest();
}

void Connection::send_held_back()
{
    const Lock lock(mutex_);
    send_held_back_locked();
}

void Connection::say_goodbye() noexcept
{
    const Lock lock(mutex_);
    send_last_word(Type::goodbye, 0);
}

Ending Connection::ending() const
{
    const Lock lock(mutex_);
    return ending_;
}

void Connection::close()
{
    const Lock lock(mutex_);
    end(Ending::goodbye);
    epoll_ctl(epoll_, EPOLL_CTL_DEL, socket_.get(), nullptr);
    socket_.reset();
    queued_.clear();
    const Lock held_back_lock(held_back_mutex_);
    is_closed_ = true;
    held_back_.clear();
}

void Connection::send_held_back_locked()
{
    Lock lock(held_back_mutex_);
    std::vector<Message> messages = std::exchange(held_back_, {});
    lock.unlock();
    try {
        for (Message& message : messages) {
            transmit(std::move(message));
        }
    } catch (...) {
        send_last_word(Type::refused, static_cast<uint64_t>(Refusal::overloaded));
        end(Ending::refused, Refusal::overloaded);
    }
}

void Connection::transmit(Message message)
{
    if (ending_ != Ending::none) {
        return;
    }
    message.header.sender = self_;
    Datagram datagram{encode(message), std::move(message.descriptors)};
    if (queued_.empty() &&
        send_datagram(socket_, datagram.bytes, datagram.descriptors) == Io::done) {
        return;
    }
    if (queued_.size() >= max_queued) {
        throw Error(Status::no_channel, "the peer does not read its control channel");
    }
    queued_.push_back(std::move(datagram));
    if (queued_.size() == 1) {
        update_interest();
    }
}

void Connection::send_last_word(Type type, uint64_t value) noexcept
{
    if (ending_ != Ending::none) {
        return;
    }
    Header header;
    header.type = type;
    header.value = value;
    header.sender = self_;
    // A full socket would lose it, and the peer would take us for dead.
    int room = 0;
    socklen_t size = sizeof(room);
    getsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &room, &size);
    setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &room, size); // The kernel doubles it.
    send_datagram(socket_, std::as_bytes(std::span(&header, 1)), {});
}

void Connection::end(Ending ending, Refusal refusal) noexcept
{
    if (ending_ == Ending::none) {
        ending_ = ending;
        refusal_ = refusal;
        changed_.notify_all();
        // Wakes the channel's reader, which closes the socket.
        shutdown(socket_.get(), SHUT_RDWR);
    }
}

void Connection::update_interest() noexcept
{
    // An importer that does not read its answers gets no more work done for it.
    const bool reads = outgoing_ || queued_.empty();
    epoll_event event{};
    event.events = (reads ? EPOLLIN : 0U) | (queued_.empty() ? 0U : EPOLLOUT);
    event.data.fd = socket_.get();
    epoll_ctl(epoll_, EPOLL_CTL_MOD, socket_.get(), &event);
}

} // namespace ipcx::channel
