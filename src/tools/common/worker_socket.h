// The socket between a tool and one of its worker processes.
#pragma once

#include <chrono>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace ipcx::tools {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start)
{
    return std::chrono::duration<double>(Clock::now() - start).count();
}

template <typename Header>
struct Message {
    static_assert(std::is_trivially_copyable_v<Header>);
    Header header{};
    std::string text{};
};

// This machine lacks something, which skips a step and does not fail it.
struct Unsupported : std::runtime_error {
    using std::runtime_error::runtime_error;
};

class WorkerSocket {
public:
    explicit WorkerSocket(int descriptor) : descriptor_(descriptor) {}
    WorkerSocket(const WorkerSocket&) = delete;
    WorkerSocket& operator=(const WorkerSocket&) = delete;
    ~WorkerSocket();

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

} // namespace ipcx::tools
