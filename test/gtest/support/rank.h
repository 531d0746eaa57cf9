// What a test body sees of the processes that run it.
#pragma once

#include "gtest/support/link.h"

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace ipcx::test {

using Bytes = std::vector<uint8_t>;

// Ends the rank and skips the test. Unlike GTEST_SKIP, it works from any depth of calls.
[[noreturn]] void skip_test(const std::string& reason);

struct TestSkipped : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// A rank's question to the parent, which answers with one byte once it is done.
struct RankRequest {
    enum class Kind { barrier, signal } kind;
    int target;
    int signal;
};

// Messages between two ranks arrive in order. Waiting for a rank that has gone throws LinkClosed.
class Rank {
public:
    Rank(int index, Link parent, std::vector<Link> peers);

    int index() const { return index_; }
    int size() const { return static_cast<int>(peers_.size()); }
    int other() const { return (index_ + 1) % size(); }

    // Waits for every rank that has not ended. `idle` is called over and over meanwhile.
    void barrier(const std::function<void()>& idle = {}) const;

    template <typename Value>
    void send(int to, const Value& value) const
    {
        peers_.at(to).write_value(value);
    }

    template <typename Value>
    Value receive(int from) const
    {
        return peers_.at(from).read_value<Value>();
    }

    void send_bytes(int to, std::span<const uint8_t> bytes) const;
    Bytes receive_bytes(int from) const;
    void send_descriptor(int to, int fd) const { peers_.at(to).write_descriptor(fd); }
    Descriptor receive_descriptor(int from) const { return peers_.at(from).read_descriptor(); }
    bool has_message(int from) const;

    // Each returns when it has taken effect. The target of `kill` must have Ending::killed.
    void kill(int target) const;
    void stop(int target) const;
    void resume(int target) const;
    [[noreturn]] static void wait_to_be_killed();

private:
    void ask(const RankRequest& request, const std::function<void()>& idle = {}) const;

    int index_;
    Link parent_;
    std::vector<Link> peers_;
};

// Polls `condition`, and tells whether it came true in time.
bool eventually(const std::function<bool()>& condition,
                std::chrono::milliseconds limit = std::chrono::seconds(10));

} // namespace ipcx::test
