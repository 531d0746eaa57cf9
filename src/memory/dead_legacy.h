// Legacy mappings whose memory has been freed. Closing one waits for every running kernel and
// stalls launches meanwhile, which would deadlock a program whose kernel waits on a transfer. So
// they wait here until the process waits like that anyway, or the user's threshold is passed, or
// their GPU is short of memory while the process runs no kernel.
#pragma once

#include "cuda/nvml.h"
#include "memory/reclaimer.h"

namespace ipcx::memory {

// For any thread.
class DeadLegacy {
public:
    DeadLegacy(std::optional<uint64_t> threshold, RegionTable& table, Reclaimer& reclaimer);

    [[nodiscard]] bool is_empty() const { return bytes_ == 0 && table_.surplus_bytes() == 0; }

    // `held_by_all` is how much of that GPU the region's owner has freed and its importers still
    // map, or 0 if that is unknown.
    void add(const std::shared_ptr<Region>& region, uint64_t held_by_all, const Ack& ack);

    // An allocation on that GPU has been refused. Returns whether any of its memory is held.
    bool on_out_of_memory(const cuda::Uuid& gpu, const Ack& ack);
    void on_surplus();

    // On a thread that waits for the kernels of `context` anyway, or with null for all.
    void close_all_in(const cuda::Context* context);

    // Closes what is in the way, if that is safe. Returns when to call again.
    std::optional<Time> poll_pressure();

    void forget_regions();

private:
    struct Gpu {
        std::vector<std::shared_ptr<Region>> regions;
        uint64_t bytes = 0;
        uint64_t devices = 0; // Those that have mapped the regions, a bit each.
        std::map<peer::Identity, uint64_t> held_by_all; // By owner.
        uint64_t owners_bytes = 0;                      // Their sum.

        std::vector<Ack> refused; // Of the allocations that wait for this memory.
        std::optional<cuda::nvml::WallTime> short_since;

        [[nodiscard]] uint64_t pressure() const { return std::max(bytes, owners_bytes); }
        [[nodiscard]] bool matters() const
        {
            return !refused.empty() || pressure() >= least_large_allocation;
        }
    };
    using Gpus = std::map<cuda::Uuid, Gpu>;

    // These need `mutex_`.
    void take(Gpus::iterator gpu, std::vector<Revoked>& taken);
    std::vector<Revoked> take_all();
    void close_past_threshold(const Ack& ack);
    void close_if_in_the_way(Gpus::iterator entry);

    const std::optional<uint64_t> threshold_;
    RegionTable& table_;
    Reclaimer& reclaimer_;

    std::mutex mutex_;
    Gpus gpus_; // Those with a region.
    std::atomic<uint64_t> bytes_{0};
    Time next_poll_;
};

} // namespace ipcx::memory
