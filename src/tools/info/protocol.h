// What travels between ipcx_info and a worker process. A reply's text is a list of fields.
#pragma once

#include "tools/common/channel.h"
#include "tools/info/findings.h"

namespace ipcx::info {

using namespace tools;

// The only argument of a worker process, which finds its channel on standard input.
inline constexpr std::string_view worker_argument = "--worker";

inline constexpr char field_separator = '\0';

enum class Command : uint8_t {
    list_gpus, // The driver's version, then each GPU's name and size.
    use_gpu,   // Makes the context of GPU `device` current.
    load_ucx,  // Opens the libucp in the text. Its path, its version, and why ipcx stays out.
    start_ucx, // The names of the transports.
    restart_with_bounce, // Otherwise ipcx lands eager messages only where the GPU is shared.
    plugin,              // The path of the loaded plugin, if any.
    setting,             // The value of the variable in the text, as UCX has read it.
    address,             // The worker's, as one field.
    connect,             // To the address in the text.
    // The rest are for transfer `kind`. Those that count give the direct bytes and the proxy's.
    allocate_source,
    allocate_target,
    clear_target,
    expose,  // The target's address and key, as one field.
    send,    // Counts.
    put,     // With what `expose` has given in the text. Counts.
    receive, // Counts.
    check,   // Every byte of the target.
};

struct Request {
    Command command{};
    uint32_t device = 0;
    uint32_t kind = 0; // Among `memory_kinds`.
};

struct Reply {
    enum class Outcome : uint8_t { done, unsupported, failed }; // Unless done, the text says why.

    Outcome outcome = Outcome::done;
};

} // namespace ipcx::info
