// One thread's part in a workload. All ranks make the same calls in the same order.
#pragma once

#include "tools/bench/protocol.h"
#include "tools/bench/worker/link.h"

#include <memory>

namespace ipcx::bench {

// What a scenario runs with: its thread's link to the other ranks, the workload, and the seed of
// the data.
struct Stage {
    const Link& link;
    Workload workload;
    uint64_t seed;

    uint32_t rank() const { return link.rank(); }
    uint32_t step() const { return workload.own_process ? 0 : 1; }
    uint32_t next() const { return (rank() + step()) % workload.ranks; }
    uint32_t previous() const { return (rank() + workload.ranks - step()) % workload.ranks; }
    uint64_t seed_of(uint32_t rank) const { return seed * max_ranks + rank; }

    // Runs `work`, and returns the seconds until every rank has finished. A rank with nothing to do
    // waits in the barrier, where it progresses its UCP worker for the other ranks' transfers.
    template <typename Work>
    double time(Work work) const
    {
        link.barrier(workload.ranks);
        const auto start = Clock::now();
        work();
        link.barrier(workload.ranks);
        return seconds_since(start);
    }
};

class Scenario {
public:
    Scenario() = default;
    Scenario(const Scenario&) = delete;
    Scenario& operator=(const Scenario&) = delete;
    virtual ~Scenario() = default;

    virtual void clear() = 0;
    virtual double run(uint64_t rounds) = 0; // Returns seconds.
    virtual void check() = 0;
    virtual void drop_keys() = 0;
};

std::unique_ptr<Scenario> make_scenario(const Stage& stage);

// `make_scenario` picks one of these functions by the pattern. Related patterns share a function.
std::unique_ptr<Scenario> make_stream(const Stage& stage);
std::unique_ptr<Scenario> make_scatter(const Stage& stage);
std::unique_ptr<Scenario> make_pingpong(const Stage& stage);
std::unique_ptr<Scenario> make_halo(const Stage& stage);
std::unique_ptr<Scenario> make_fresh(const Stage& stage);
std::unique_ptr<Scenario> make_free(const Stage& stage);
std::unique_ptr<Scenario> make_reclaim(const Stage& stage);
std::unique_ptr<Scenario> make_copy(const Stage& stage);
std::unique_ptr<Scenario> make_answered(const Stage& stage);
std::unique_ptr<Scenario> make_alltoall(const Stage& stage);
std::unique_ptr<Scenario> make_tensors(const Stage& stage);

} // namespace ipcx::bench
