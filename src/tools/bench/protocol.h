// What travels between a worker process and the coordinator, which is the ipcx_bench process that
// the user started.
#pragma once

#include "tools/bench/workload.h"
#include "tools/common/worker_socket.h"

#include <unistd.h>

namespace ipcx::bench {

using namespace tools;

enum class Command : uint8_t {
    start,     // Makes the CUDA and UCP contexts. The reply's text describes the device.
    open,      // Makes the next UCP worker. The reply's text is its address.
    connect,   // Makes an endpoint from `thread` to the address in the text.
    prepare,   // Sets up `workload`. The reply's text lists the transports in use.
    clear,     // Wipes the bytes that have arrived so far.
    run,       // Runs `lead_in` untimed rounds (see Workload), then times `rounds` more.
    check,     // Compares every byte of the last run.
    release,   // Undoes `prepare`.
    footprint, // Reports the memory and the time that the process has taken.
    exit,      // Closes UCX and exits. The last exit handler replies with the time both took.
};

struct RankRequest {
    Command command{};
    Features features{};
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
    double start_up_seconds = 0;   // Of making the UCP context and its workers.
    double cpu_seconds = 0;        // Of all threads, since just before the UCP context was made.
};

struct RankReply {
    enum class Outcome : uint8_t { done, unsupported, failed }; // Unless done, the text says why.

    Outcome outcome = Outcome::done;
    bool simulated = false;
    bool plugin_loaded = false;
    double seconds = 0;
    double lost_seconds = 0; // How much of the timed `seconds` the decoding loop (see Busy) lost.
    Footprint footprint{};
};

// Runs `step` in a worker process. If the step throws, this reports the error and ends the process,
// because the other ranks and threads may wait for the failed thread for ever.
template <typename Step>
void run_or_give_up(const WorkerSocket& socket, Step step)
{
    try {
        step();
        return;
    } catch (const Unsupported& error) {
        socket.send<RankReply>({{.outcome = RankReply::Outcome::unsupported}, error.what()});
    } catch (const std::exception& error) {
        socket.send<RankReply>({{.outcome = RankReply::Outcome::failed}, error.what()});
    }
    // Closing with a request unread would make the kernel drop the reply.
    socket.receive<RankRequest>();
    _exit(1);
}

} // namespace ipcx::bench
