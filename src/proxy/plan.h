// Chooses which of the waiting copies make up the next request, and where each is staged.
#pragma once

#include "copy/proxy.h"
#include "proxy/host_copier.h"
#include "proxy/mailbox.h"

#include <list>

namespace ipcx::proxy {

using Jobs = std::list<std::shared_ptr<copy::ProxyJob>>;

// The first copies of the first jobs, all in one direction. Only the last can be a part of a copy.
struct Plan {
    // What the staging memory allows.
    struct Limits {
        uint64_t room = host_staging_size;
        // For a slot, the GPU that it lies on. No other GPU of this process may reach it.
        std::optional<int> slot_device{};
        // The requester is the owner, so one copy may read what another writes.
        bool is_within_process = false;
    };

    // There is a job, and each job has a copy left.
    void make(const Jobs& jobs, const Limits& limits);

    [[nodiscard]] bool has(const copy::ProxyJob& job) const
    {
        return std::ranges::find(jobs_of_parts, &job) != jobs_of_parts.end();
    }

    bool is_put = false;
    uint64_t bytes = 0; // Of staging memory.
    // These three have an element for each copy.
    std::vector<Staged> parts;
    std::vector<RequestedCopy> requested;
    std::vector<copy::ProxyJob*> jobs_of_parts;
};

// Whether the job's next copies are faster through a slot than through the host.
bool is_worth_a_slot(const copy::ProxyJob& job);

} // namespace ipcx::proxy
