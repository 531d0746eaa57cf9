// An unpacked key: the right to use part of a region, for as long as its owner allows.
#pragma once

#include "memory/region.h"

namespace ipcx::memory {

class Cache;

// Counts its own references: one for the key, and one for each run of queued transfers.
class Lease {
public:
    // Without a region, every use fails with the status that `withdraw` sets.
    Lease(std::shared_ptr<Cache> cache, const Key& key);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    void retain() { references_.fetch_add(1, std::memory_order_relaxed); }
    void release() noexcept;

    [[nodiscard]] Kind kind() const { return kind_; }
    [[nodiscard]] Span bounds() const { return bounds_; }
    [[nodiscard]] int owning_device() const { return owning_device_; }
    [[nodiscard]] unsigned gpu_number() const { return gpu_number_; }

    // Added to the owner's addresses, it sets them apart from this process's and from other
    // owners'.
    [[nodiscard]] uint64_t address_space() const { return address_space_; }

    // These two only after `check` has passed.
    [[nodiscard]] Region& region() const { return *region_; }
    // Whether a transfer can reach the same bytes by an address that is not the key's.
    [[nodiscard]] bool may_be_alias() const { return is_alias_ || region_->has_lent_pointers(); }

    // For transfers whose local buffer has none: the one that the key was unpacked for, while that
    // lives. Throws if there is none.
    [[nodiscard]] cuda::Context context() const;

    // Whether a transfer may start now. `remote` is in the owner's addresses.
    [[nodiscard]] Status check(Span remote) const
    {
        if (!bounds_.contains(remote)) {
            return Status::bad_range;
        }
        const Status withdrawn = withdrawn_;
        return withdrawn != Status::ok ? withdrawn : region_->status_of(remote);
    }

    // Says in words why `check` has failed.
    [[nodiscard]] Error explain(Status status, Span remote) const;

    // True once. Rendezvous unpacks a key for each message.
    bool is_first_use()
    {
        const bool first = !was_used_.load(std::memory_order_relaxed);
        if (first) {
            was_used_.store(true, std::memory_order_relaxed);
        }
        return first;
    }

    void withdraw(Status reason) { withdrawn_ = reason; }

    // A device pointer to `remote`, which stays mapped for as long as the key lives.
    uint64_t lend_pointer(uint64_t remote, const cuda::Context& context);

private:
    friend class Cache;
    friend class RegionTable;

    ~Lease() = default;

    std::atomic<uint32_t> references_{1};
    std::atomic<Status> withdrawn_{Status::ok};
    std::atomic<bool> has_lent_pointer_{false};
    std::atomic<bool> was_used_{false};
    const Kind kind_;
    const bool is_alias_;
    const int owning_device_;
    const uint64_t address_space_;
    const Span bounds_;
    std::shared_ptr<Region> region_;
    cuda::Context context_;
    const unsigned gpu_number_;
    const uint64_t registration_;
    const std::shared_ptr<Cache> cache_;

    // The table's list of all leases, under its lock.
    Lease* previous_ = nullptr;
    Lease* next_ = nullptr;
};

struct ReleaseLease {
    void operator()(Lease* lease) const { lease->release(); }
};
using LeaseHandle = std::unique_ptr<Lease, ReleaseLease>;

} // namespace ipcx::memory
