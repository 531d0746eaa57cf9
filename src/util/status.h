// How an operation can end, and the exception that slow paths carry it in.
#pragma once

#include <array>
#include <cstdint>
#include <exception>

namespace ipcx {

enum class Status : uint8_t {
    ok,
    bad_range, // Outside the key or the local allocation.
    no_memory, // Host memory or descriptors ran out.
    driver_error,
    no_context,
    no_peer_access, // The two GPUs cannot reach each other's memory.
    no_channel,     // The peer's control channel cannot be reached, or refused us.
    timed_out,
    freed, // The exporter has freed the memory or invalidated the key.
    peer_gone,
    canceled,
    behind_failure, // It had to follow a transfer that has failed.
    unmapped,       // The key's memory is mapped at the key's next use.
};

// Holds its text in place, so that it can be thrown when memory has run out.
class Error : public std::exception {
public:
    Error(Status status, const char* format, ...) __attribute__((format(printf, 3, 4)));

    [[nodiscard]] Status status() const { return status_; }
    [[nodiscard]] const char* what() const noexcept override { return text_.data(); }

private:
    Status status_;
    std::array<char, 320> text_{};
};

// The exception being handled, whatever its type.
Error current_error() noexcept;

// For a failed system call; reads errno. Running out of something is always Status::no_memory.
Error system_error(Status status, const char* what);

} // namespace ipcx
