// Legacy mappings whose memory has been freed. Closing one waits for every running kernel and
// stalls launches meanwhile, which would deadlock a program whose kernel waits on a transfer. So
// they wait here until the process waits like that anyway, or the threshold is passed.
#pragma once

#include "memory/reclaimer.h"

namespace ipcx::memory {

class DeadLegacy {
public:
    DeadLegacy(std::optional<uint64_t> threshold, RegionTable& table, Reclaimer& reclaimer);

    [[nodiscard]] bool is_empty() const { return bytes_ == 0 && table_.surplus_bytes() == 0; }

    // `free_memory` is that of the region's GPU, or `unlimited` if unknown.
    void add(const std::shared_ptr<Region>& region, uint64_t free_memory, const Ack& ack);

    void on_pressure(const cuda::Uuid& gpu, uint64_t free_memory);
    void on_owner_ended(const peer::Identity& owner);
    void on_surplus();

    // On a thread that is about to wait for the kernels of `context`. Returns whether it closed
    // any.
    bool close_all_in(const cuda::Context& context);

    // Asks the owners how much memory is free, while enough is held to matter. Returns when next.
    std::optional<Time> poll_pressure();

    void forget_regions();

private:
    struct Grave {
        std::vector<std::shared_ptr<Region>> regions;
        uint64_t bytes = 0;
        uint64_t free_memory = unlimited;

        [[nodiscard]] bool matters() const { return bytes > free_memory / 64; }
    };

    // These need `mutex_`.
    template <typename Predicate>
    std::vector<Revoked> take_if(Predicate wanted);
    std::vector<Revoked> take_due();

    const std::optional<uint64_t> threshold_;
    RegionTable& table_;
    Reclaimer& reclaimer_;

    std::mutex mutex_;
    std::map<cuda::Uuid, Grave> graves_;
    std::atomic<uint64_t> bytes_{0};
    Time next_poll_;
};

} // namespace ipcx::memory
