// Declares what a queue needs from a proxy. When this process cannot map or reach remote memory, a
// proxy has the process that owns the memory make the copies. src/proxy implements the interface.
#pragma once

#include "rkey/grant.h"
#include "util/clock.h"
#include "util/status.h"

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace ipcx::copy {

// One op as a proxy receives it.
struct ProxyCopy {
    Span local;
    uint64_t remote = 0; // The address in the process that owns the remote memory.
    Grant grant;
    bool is_put = false;

    void drop_front(uint64_t bytes)
    {
        local = {local.start + bytes, local.length - bytes};
        remote += bytes;
    }
};

// Carries one batch to a proxy, and its result back. The job's copies are in order, and all belong
// to one endpoint. Once the job is submitted, only the proxy writes to it.
struct ProxyJob {
    [[nodiscard]] std::span<const ProxyCopy> rest() const
    {
        return std::span(copies).subspan(next);
    }

    // Records that the first `bytes` of the next copy have landed.
    void drop_front(uint64_t bytes)
    {
        copies[next].drop_front(bytes);
        next += copies[next].local.length == 0 ? 1 : 0;
    }

    std::vector<ProxyCopy> copies;
    size_t next = 0; // The index of the first copy that has not landed entirely.
    // The endpoint's previous job, if that was unfinished. If the previous job fails, so does this
    // job.
    std::shared_ptr<const ProxyJob> earlier;

    bool is_cancelled = false;
    std::optional<Error> failure; // Written before `has_ended` is set.
    // True once nothing uses the job's local memory any more.
    std::atomic<bool> has_ended{false};
};

// Carries out, in order, the jobs that all of this process's queues have for one owner of remote
// memory. No member waits for the owner. Any thread may call the members.
class Proxy {
public:
    Proxy() = default;
    Proxy(const Proxy&) = delete;
    Proxy& operator=(const Proxy&) = delete;
    virtual ~Proxy() = default;

    // Takes the job, or throws and does not take it.
    virtual void submit(std::shared_ptr<ProxyJob> job) = 0;

    // Works on the jobs. They make progress only during this call.
    virtual void advance(Time now) noexcept = 0;

    // Makes the job fail. A job's data passes through a staging buffer. If this process is copying
    // to or from that buffer, the job fails when those copies have ended, and otherwise at once.
    virtual void cancel(ProxyJob& job) noexcept = 0;
};

} // namespace ipcx::copy
