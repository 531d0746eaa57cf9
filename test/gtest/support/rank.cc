#include "gtest/support/rank.h"

#include <poll.h>

#include <csignal>
#include <thread>

namespace ipcx::test {
namespace {

bool is_readable(const Link& link)
{
    pollfd entry{link.fd(), POLLIN, 0};
    return poll(&entry, 1, 0) > 0;
}

} // namespace

void skip_test(const std::string& reason)
{
    throw TestSkipped(reason);
}

Rank::Rank(int index, Link parent, std::vector<Link> peers)
    : index_(index), parent_(std::move(parent)), peers_(std::move(peers))
{
}

void Rank::ask(const RankRequest& request, const std::function<void()>& idle) const
{
    parent_.write_value(request);
    while (idle && !is_readable(parent_)) {
        idle();
        std::this_thread::yield();
    }
    parent_.read_value<char>();
}

void Rank::barrier(const std::function<void()>& idle) const
{
    ask({RankRequest::Kind::barrier, 0, 0}, idle);
}

void Rank::send_bytes(int to, std::span<const uint8_t> bytes) const
{
    send(to, bytes.size());
    peers_.at(to).write(bytes.data(), bytes.size());
}

Bytes Rank::receive_bytes(int from) const
{
    Bytes bytes(receive<size_t>(from));
    peers_.at(from).read(bytes.data(), bytes.size());
    return bytes;
}

bool Rank::has_message(int from) const
{
    return is_readable(peers_.at(from));
}

void Rank::kill(int target) const
{
    ask({RankRequest::Kind::signal, target, SIGKILL});
}

void Rank::stop(int target) const
{
    ask({RankRequest::Kind::signal, target, SIGSTOP});
}

void Rank::resume(int target) const
{
    ask({RankRequest::Kind::signal, target, SIGCONT});
}

void Rank::wait_to_be_killed()
{
    for (;;) {
        pause();
    }
}

bool eventually(const std::function<bool()>& condition, std::chrono::milliseconds limit)
{
    const auto deadline = std::chrono::steady_clock::now() + limit;
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) {
            return condition();
        }
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return true;
}

} // namespace ipcx::test
