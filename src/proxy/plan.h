// Chooses which of a requester's waiting copies make up its next request, and where each copy lies
// in the staging memory.
#pragma once

#include "copy/proxy.h"
#include "proxy/host_copier.h"
#include "proxy/mailbox.h"

#include <list>

namespace ipcx::proxy {

// The jobs that wait for one owner, oldest first. A job is the copies of one batch of transfers
// (see copy/proxy.h).
using Jobs = std::list<std::shared_ptr<copy::ProxyJob>>;

// The contents of one request. A plan takes the waiting copies in order, starting with the first
// job, and all of its copies go in one direction. Only the last copy can be cut short to fit.
struct Plan {
    // The conditions that restrict which copies a request can hold.
    struct Limits {
        // How many bytes of staging memory the request may take.
        uint64_t room = host_piece_size;

        // The GPU on which the slot lies, or nothing for host staging memory. The other GPUs of
        // this process cannot reach the slot.
        std::optional<int> slot_device{};

        // True if the requester is also the owner, so that one copy may read what another writes.
        bool is_within_process = false;
    };

    // Replaces the plan with a new one for `jobs`. There must be at least one job, and each job
    // must have a copy left.
    void make(const Jobs& jobs, const Limits& limits);

    // Replaces the plan with the sequel of `earlier`, which must use host staging memory between
    // two processes, and whose copies must still be in their job. A sequel goes on with the same
    // job in the same direction, in the other half of that memory. Returns false if the job has no
    // copy that could begin a sequel, or if `earlier` holds several jobs.
    bool make_sequel(const Plan& earlier);

    // Whether the plan holds a copy of this job.
    [[nodiscard]] bool has(const copy::ProxyJob& job) const
    {
        return std::ranges::find(jobs_of_parts, &job) != jobs_of_parts.end();
    }

    bool is_put = false;

    // Where the request's part of the staging memory begins, and how many bytes it has.
    uint64_t start = 0;
    uint64_t bytes = 0;

    // Each of these three lists has one element for each copy: the requester's side of the copy,
    // the owner's side, and the job that the copy belongs to.
    std::vector<Staged> parts;
    std::vector<RequestedCopy> requested;
    std::vector<copy::ProxyJob*> jobs_of_parts;
};

// Whether the job's next copies are faster through a slot than through host staging memory.
bool is_worth_a_slot(const copy::ProxyJob& job);

} // namespace ipcx::proxy
