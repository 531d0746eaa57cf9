// The socket between the coordinator and one worker process, and what travels on it.
#pragma once

#include "tools/bench/workload.h"

#include <chrono>
#include <optional>
#include <stdexcept>
#include <type_traits>

namespace ipcx::bench {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start)
{
    return std::chrono::duration<double>(Clock::now() - start).count();
}

enum class Command : uint8_t {
    start,     // Makes the CUDA and UCP contexts. The reply's text describes the device.
    open,      // Makes the next UCP worker. The reply's text is its address.
    connect,   // Makes an endpoint from `thread` to the address in the text.
    prepare,   // Sets up `workload`. The reply's text lists the transports in use.
    clear,     // Wipes the bytes that have arrived so far.
    run,       // Runs `lead_in` rounds, then times `rounds`.
    check,     // Compares every byte of the last run.
    release,   // Undoes `prepare`.
    footprint, // Reports the memory in use.
};

struct Request {
    Command command{};
    bool threaded = false;
    uint32_t rank = 0; // For `start` the process's own, for `connect` the peer's.
    uint32_t device = 0;
    uint32_t thread = 0;
    uint64_t seed = 0;
    uint64_t lead_in = 0;
    uint64_t rounds = 0;
    Workload workload{};
};

struct Footprint {
    int64_t pinned_host_bytes = 0; // Of this process.
    int64_t device_bytes = 0;      // Of all processes.
};

struct Reply {
    enum class Outcome : uint8_t { done, unsupported, failed }; // Unless done, the text says why.

    Outcome outcome = Outcome::done;
    bool simulated = false;
    bool plugin_loaded = false;
    double seconds = 0;
    Footprint footprint{};
};

template <typename Header>
struct Message {
    static_assert(std::is_trivially_copyable_v<Header>);
    Header header{};
    std::string text{};
};

// This machine lacks something, which skips a case and does not fail it.
struct Unsupported : std::runtime_error {
    using std::runtime_error::runtime_error;
};

class Channel {
public:
    explicit Channel(int descriptor) : descriptor_(descriptor) {}
    Channel(const Channel&) = delete;
    Channel& operator=(const Channel&) = delete;
    ~Channel();

    int descriptor() const { return descriptor_; }

    // A closed other end is no error here: the next `receive` shows it.
    template <typename Header>
    void send(const Message<Header>& message) const
    {
        send_packet(&message.header, sizeof(Header), message.text);
    }

    // Sleeps until a message comes. Empty once the other end has closed.
    template <typename Header>
    std::optional<Message<Header>> receive() const
    {
        Message<Header> message;
        if (!receive_packet(&message.header, sizeof(Header), message.text)) {
            return std::nullopt;
        }
        return message;
    }

    void hang_up() const;

private:
    void send_packet(const void* header, size_t header_size, const std::string& text) const;
    bool receive_packet(void* header, size_t header_size, std::string& text) const;

    int descriptor_;
};

} // namespace ipcx::bench
