// The importer's side: turns keys into leases on mapped memory, and acts on the owners' notices.
// One for the process, shared by all workers.
#pragma once

#include "memory/dead_legacy.h"
#include "memory/import_failures.h"
#include "memory/vmm.h"

namespace ipcx::memory {

class Cache : public std::enable_shared_from_this<Cache> {
public:
    explicit Cache(const Settings& settings);

    // Maps the key's memory for `context`, unless it is mapped. Throws if it cannot be shared; if
    // the memory or its owner is gone, gives a lease whose every use fails.
    LeaseHandle acquire(const Key& key, const cuda::Context& context, peer::Channel& channel,
                        Fallbacks& fallbacks);
    LeaseHandle failed_lease(const Key& key, Status reason);

    void on_notice(const std::shared_ptr<peer::Connection>& owner, const peer::Message& notice);
    void on_owner_ended(const peer::Identity& owner);
    // The owner lives on, but has forgotten what this process maps.
    void on_connection_lost(const peer::Identity& owner) noexcept;

    // Whether `after_own_free` has anything to do.
    [[nodiscard]] bool has_dead_legacy() const { return !dead_legacy_.is_empty(); }

    // The program has just waited for the kernels of `context`, so closing costs it nothing more.
    void after_own_free(const cuda::Context& context) { close_dead_legacy(&context); }

    // Returns whether this process maps freed memory of that GPU.
    bool on_out_of_memory(const cuda::Uuid& gpu, const Ack& ack)
    {
        return dead_legacy_.on_out_of_memory(gpu, ack);
    }

    void prepare_exit();

    // Closes everything, in the background where that takes long. Leases may live on, but fail.
    void shut_down() noexcept;

private:
    friend class Lease;

    void import(const Key& key, const cuda::Context& context, peer::Channel& channel,
                Fallbacks& fallbacks, RegionTable::Claim& claim, Lease& lease);
    void displace_stale(const Key& key, const std::vector<Item>& items,
                        const cuda::Context& context);
    void make_room_for(const Region& region, const cuda::Context& context);
    void close_dead_legacy(const cuda::Context* context) noexcept;
    void dispose(std::vector<Revoked> revoked, uint64_t held_by_all = 0, const Ack& ack = nullptr);
    void give_back(Lease& lease) noexcept;

    // A failure between revoking a region and closing it would lose the region. So the background
    // thread then takes stock, until that works.
    template <typename Step>
    void or_take_stock(Step step) noexcept;
    void take_stock_soon() noexcept;
    std::optional<Time> do_chores();

    const Duration timeout_;
    const Duration longest_close_;
    const bool has_own_limits_;
    const bool keeps_unused_;
    std::atomic<bool> must_take_stock_{false};
    ImportFailures failures_;
    Pools pools_;
    Reservations reservations_;
    RegionTable table_;
    Reclaimer reclaimer_;
    DeadLegacy dead_legacy_;
};

} // namespace ipcx::memory
