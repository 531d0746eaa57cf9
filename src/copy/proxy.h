// What a queue needs of src/proxy, which has a memory's owner make the copies.
#pragma once

#include "rkey/grant.h"
#include "util/status.h"

#include <atomic>
#include <memory>
#include <vector>

namespace ipcx::copy {

// One batch's copies, in order.
struct ProxyJob {
    struct Copy {
        Span local;
        uint64_t remote = 0;
        Grant grant;
        bool is_put = false;
    };

    channel::Identity owner{};
    std::vector<Copy> copies;

    std::atomic<bool> is_cancelled{false}; // It ends at its next step, and fails.
    std::optional<Error> failure;          // Written before the next.
    std::atomic<bool> has_ended{false};    // Nobody uses its memory any more.
};

// Carries out one endpoint's jobs in order, with no further call. After one has failed, so do all
// that are queued behind it.
class Proxy {
public:
    Proxy() = default;
    Proxy(const Proxy&) = delete;
    Proxy& operator=(const Proxy&) = delete;
    virtual ~Proxy() = default;

    // Never waits. Throws if it has not taken the job.
    virtual void submit(std::shared_ptr<ProxyJob> job) = 0;
};

} // namespace ipcx::copy
