// What travels between ipcx_info and a worker process. Each request and each reply has a text. In a
// reply that lists several fields, `field_separator` ends each field.
#pragma once

#include "tools/common/worker_socket.h"
#include "tools/info/findings.h"

namespace ipcx::info {

using namespace tools;

// The only argument of a worker process, which finds its socket on standard input.
inline constexpr std::string_view worker_argument = "--worker";

inline constexpr char field_separator = '\0';

enum class Command : uint8_t {
    list_gpus, // Replies with fields: the driver's version, then each GPU's name and size.
    use_gpu,   // Makes the context of GPU `device` current.
    // Opens the libucp that the request's text names. Replies with fields: the library's path, its
    // version and, if ipcx does not support that release, the reason.
    load_ucx,
    start_ucx, // Starts UCX, and replies with a field for the name of each transport.
    // Restarts UCX with ipcx forced to its bounce engine (see copy/route.h). Otherwise ipcx copies
    // eager messages into GPU memory only where the GPU is shared.
    restart_with_bounce,
    plugin,  // Replies with the path of the loaded plugin, if any.
    setting, // Replies with UCX's value of the variable that the request's text names.
    address, // Replies with the raw bytes of the UCP worker's address.
    connect, // Makes an endpoint to the address in the request's text.
    // The remaining commands work on the transfer that `InfoRequest::kind` selects. `send`, `put`
    // and `receive` reply with two numbers and a space between them: the bytes that went directly,
    // and the bytes that went by proxy (see MemoryKind::counter).
    allocate_source,
    allocate_target,
    clear_target,
    expose,  // Replies with the target's address, a space and the raw bytes of its packed key.
    send,    // Sends the source as a tagged message.
    put,     // Puts the source into the target. The request's text is the reply to `expose`.
    receive, // Receives the tagged message into the target.
    check,   // Checks every byte of the target.
};

struct InfoRequest {
    Command command{};
    uint32_t device = 0;
    uint32_t kind = 0; // Among `memory_kinds`.
};

struct InfoReply {
    enum class Outcome : uint8_t { done, unsupported, failed }; // Unless done, the text says why.

    Outcome outcome = Outcome::done;
};

} // namespace ipcx::info
