// What a queue needs of src/proxy, which has a memory's owner make the copies.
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

struct ProxyCopy {
    Span local;
    uint64_t remote = 0;
    Grant grant;
    bool is_put = false;
};

// One batch's copies, in order. They are all of one endpoint. Once the job is submitted, only the
// proxy writes to it.
struct ProxyJob {
    [[nodiscard]] std::span<const ProxyCopy> rest() const
    {
        return std::span(copies).subspan(next);
    }

    // So many bytes of the next copy have landed.
    void drop_front(uint64_t bytes)
    {
        ProxyCopy& copy = copies[next];
        copy.local = {copy.local.start + bytes, copy.local.length - bytes};
        copy.remote += bytes;
        next += copy.local.length == 0 ? 1 : 0;
    }

    std::vector<ProxyCopy> copies;
    size_t next = 0;
    std::shared_ptr<const ProxyJob> earlier; // Of its endpoint. If that one fails, so does this.

    bool is_cancelled = false;
    std::optional<Error> failure;       // Written before the next.
    std::atomic<bool> has_ended{false}; // Nobody uses its local memory any more.
};

// Carries out, in order, the jobs that all of this process's queues have for one owner. No member
// waits for the owner. For any thread.
class Proxy {
public:
    Proxy() = default;
    Proxy(const Proxy&) = delete;
    Proxy& operator=(const Proxy&) = delete;
    virtual ~Proxy() = default;

    // Throws if it has not taken the job.
    virtual void submit(std::shared_ptr<ProxyJob> job) = 0;

    // Jobs move on only in this call.
    virtual void advance(Time now) noexcept = 0;

    // The job fails at once, or as soon as this process's own copies for it have ended.
    virtual void cancel(ProxyJob& job) noexcept = 0;
};

} // namespace ipcx::copy
