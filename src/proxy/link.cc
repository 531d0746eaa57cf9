#include "proxy/link.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

namespace ipcx::proxy {

Link::Link(const Process& process, const Threads& threads, const channel::Identity& owner,
           const channel::AccessToken& token)
    : process_(process), threads_(threads)
{
    try {
        connection_ = process.channel.connect(owner);
    } catch (const Error& error) {
        // It was listening when the key was unpacked.
        throw error.status() == Status::no_channel
            ? Error(Status::peer_gone, "the key's owner has ended")
            : error;
    }
    channel::Message request(channel::Type::open_proxy);
    request.header.token = token;
    request.descriptors.reserve(2);

    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        throw system_error(Status::no_memory, "socketpair");
    }
    socket_ = Descriptor(ends[0]);
    request.descriptors.emplace_back(ends[1]);
    const Descriptor& memory = request.descriptors.emplace_back(memfd_create("ipcx", MFD_CLOEXEC));
    if (!memory || ftruncate(memory.get(), host_buffer_size) != 0) {
        throw system_error(Status::no_memory, "memfd_create");
    }
    map(memory);
    connection_->send(std::move(request));
}

Link::Link(const Process& process, const Threads& threads,
           std::shared_ptr<channel::Connection> connection, std::span<Descriptor> descriptors)
    : process_(process), threads_(threads), connection_(std::move(connection))
{
    struct stat memory {};
    if (descriptors.size() != 2 || fstat(descriptors[1].get(), &memory) != 0 ||
        memory.st_size != host_buffer_size) {
        throw Error(Status::no_memory, "the link's descriptors have not arrived");
    }
    socket_ = std::move(descriptors[0]);
    map(descriptors[1]);
    descriptors[1].reset();
}

// A forked child may hold the socket too, so closing it would not be seen.
Link::~Link()
{
    shutdown(socket_.get(), SHUT_RDWR);
}

void Link::send(std::span<const std::byte> bytes)
{
    const channel::Io io = channel::send_datagram(socket_, bytes, {});
    if (io != channel::Io::done && io != channel::Io::closed) {
        throw system_error(Status::no_memory, "sendmsg");
    }
}

std::span<const std::byte> Link::receive(std::span<std::byte> buffer,
                                         const std::atomic<bool>& is_cancelled)
{
    std::vector<Descriptor> unwanted;
    for (const Time began = Clock::now();; threads_.require_running()) {
        // Looked at first, so that a last message is not missed.
        const bool is_spinning = Clock::now() - began < longest_spin;
        const bool has_ended = !is_spinning && has_peer_ended();
        const channel::Io io = channel::receive_datagram(socket_, buffer, unwanted);
        if (io == channel::Io::done) {
            return buffer;
        }
        if (io != channel::Io::would_block || has_ended) {
            return {};
        }
        if (is_cancelled) {
            shutdown(socket_.get(), SHUT_WR);
        }
        if (pollfd readable{socket_.get(), POLLIN, 0}; !is_spinning) {
            poll(&readable, 1, longest_sleep / std::chrono::milliseconds(1));
        } else {
            std::this_thread::yield();
        }
    }
}

bool Link::is_wanted() const
{
    pollfd hung_up{socket_.get(), POLLRDHUP, 0};
    return poll(&hung_up, 1, 0) <= 0;
}

Error Link::explain_end(bool waits) const
{
    for (const Time deadline = Clock::now() + process_.channel.timeout();
         waits && connection_->ending() == channel::Ending::none && Clock::now() < deadline &&
         !threads_.are_stopped();) {
        std::this_thread::sleep_for(longest_spin);
    }
    if (has_peer_ended()) {
        return {Status::peer_gone, "the peer has ended"};
    }
    return {Status::no_memory,
            "the key's owner cannot make the copy, and says why with UCX_LOG_LEVEL=diag"};
}

void Link::map(const Descriptor& memory)
{
    void* const pages =
        mmap(nullptr, host_buffer_size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
    if (pages == MAP_FAILED) {
        throw system_error(Status::no_memory, "mmap");
    }
    pages_.reset(pages);
    madvise(pages, host_buffer_size, MADV_DONTFORK);
    const Span span{reinterpret_cast<uintptr_t>(pages), host_buffer_size};
    exporter::Memh memh(process_.exporter.credentials(), span, {.is_for_host_lane = true});
    host_rkey_ = process_.importer.map(memh.make_key(span), cuda::no_device);
    host_rkey_->mark_as_staging();
}

// After a refusal the peer lives on, and may still be copying.
bool Link::has_peer_ended() const
{
    const channel::Ending ending = connection_->ending();
    return ending == channel::Ending::died || ending == channel::Ending::goodbye;
}

void Link::Unmap::operator()(void* pages) const
{
    munmap(pages, host_buffer_size);
}

} // namespace ipcx::proxy
