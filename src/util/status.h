// The ways in which an operation can end, and the exception that carries a failure on slow paths.
#pragma once

#include <array>
#include <cstdint>
#include <exception>

namespace ipcx {

// The result of an operation. A "key" is a UCT remote key (rkey), and its "exporter" is the process
// that has packed it.
enum class Status : uint8_t {
    ok,
    bad_range, // The addresses lie outside the key or outside the local allocation.
    no_memory, // Host memory or descriptors ran out.
    driver_error,
    no_context,     // There is no CUDA context to use, or it has been destroyed.
    no_peer_access, // The two GPUs cannot reach each other's memory.
    no_channel,     // The peer's control channel cannot be reached, or has refused this process.
    timed_out,
    freed,     // The exporter has freed the memory or invalidated the key.
    peer_gone, // The peer process has ended.
    canceled,
    behind_failure, // The transfer was ordered behind one that failed or was cancelled.
    unmapped,       // This process will map the key's memory only at the key's next use.
};

// The exception that ipcx throws: a Status with a message, which is formatted as by printf. An
// Error holds its text in place, so that it can be thrown when memory has run out.
class Error : public std::exception {
public:
    Error(Status status, const char* format, ...) __attribute__((format(printf, 3, 4)));

    [[nodiscard]] Status status() const { return status_; }
    [[nodiscard]] const char* what() const noexcept override { return text_.data(); }

private:
    Status status_;
    std::array<char, 320> text_{};
};

// Returns the exception that is being handled as an Error, whatever its type. Call this function
// only while an exception is being handled.
Error current_error() noexcept;

// Returns the Error for a system call, named by `what`, that has just failed and set errno. Its
// status is `status`, except that a lack of descriptors or memory is always Status::no_memory.
Error system_error(Status status, const char* what);

} // namespace ipcx
