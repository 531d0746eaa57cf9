// The cache's bookkeeping: which regions there are, who uses them, and which are to go.
// Nothing here calls the driver, so its one lock is never held for long.
#pragma once

#include "memory/lease.h"
#include "memory/settings.h"
#include "util/recent.h"

namespace ipcx::memory {

// Pieces that have been revoked and are still to be closed.
struct Revoked {
    std::shared_ptr<Region> region;
    std::vector<uint32_t> pieces; // Empty: all of them.
};

class RegionTable {
public:
    struct Entry {
        std::shared_ptr<Region> region;
        uint32_t piece = 0;

        [[nodiscard]] const Item& item() const { return region->item(piece); }
    };

    // The sole right to import a range of an owner's addresses.
    class Claim {
    public:
        Claim(RegionTable& table, const Key& key) : table_(table), key_(key) {}
        Claim(const Claim&) = delete;
        Claim& operator=(const Claim&) = delete;
        ~Claim();

    private:
        friend class RegionTable;

        RegionTable& table_;
        const Key& key_;
        bool held_ = false;
        bool unwatched_ = false;
        Status spoiled_ = Status::ok; // By news that came during the import.
        std::vector<Item> freed_;
    };

    explicit RegionTable(const Settings& settings);

    // Binds the lease to a region that serves the key and returns true, or grants the claim. Waits
    // for imports of the same addresses until the time is up.
    bool bind_or_claim(Lease& lease, Claim& claim, Duration timeout);

    // The pieces that lie where the key's memory does, in the order of their addresses.
    std::vector<Entry> overlapping(const Key& key);

    // Adds the result of an import and binds the lease to it, or throws and does neither.
    void publish(Claim& claim, const std::shared_ptr<Region>& region, Lease& lease);

    // What a region just published makes useless, or leaves no room for.
    std::vector<Revoked> make_room_for(const Region& region);

    std::vector<Revoked> unbind(Lease& lease);

    std::vector<Revoked> revoke(const peer::Identity& owner, std::span<const Item> items);
    std::vector<Revoked> revoke_owner(const peer::Identity& owner);
    std::vector<Revoked> revoke_all();

    // The owner no longer reports frees of its regions, so each is to go once no key uses it.
    void mark_unwatched(const peer::Identity& owner) noexcept;

    // The calls above may throw after they have revoked something. This finishes their work, and
    // lists everything that is revoked and may not be closed yet.
    std::vector<Revoked> take_stock();

    // Returns the regions that keys of this registration were using.
    std::vector<std::shared_ptr<Region>> void_keys(const peer::Identity& owner,
                                                   uint64_t registration);

    // Legacy regions beyond the limits stay usable until it is safe to close them. This takes those
    // that are open only in `context`, or with none all of them.
    std::vector<Revoked> revoke_surplus(const cuda::Context* context);
    [[nodiscard]] uint64_t surplus_bytes() const { return surplus_bytes_; }

    // Counting what is revoked but not yet closed.
    [[nodiscard]] bool is_over_limit();

    void record_closed(const std::shared_ptr<Region>& region, uint64_t bytes);

private:
    using Standing = Region::Standing;
    using Regions = std::list<std::shared_ptr<Region>>;
    using Place = std::pair<peer::Identity, uint64_t>;
    using Index = std::multimap<Place, Entry>;

    // These need `mutex_`.
    bool bind_existing(Lease& lease, const Key& key);
    void bind(Lease& lease, const std::shared_ptr<Region>& region);
    void move(Region& region, Standing standing);
    Regions& list_of(Standing standing) { return lists_[static_cast<size_t>(standing)]; }
    Index::iterator first_overlapping(const peer::Identity& owner, Span span);
    void retire(std::shared_ptr<Region> region, Status reason, std::vector<Revoked>& revoked);
    void retire_if_spent(const std::shared_ptr<Region>& region, std::vector<Revoked>& revoked);
    void evict(std::vector<Revoked>& revoked);

    const uint64_t max_regions_;
    const uint64_t max_bytes_;

    std::mutex mutex_;
    std::condition_variable claim_ended_;
    // Entries at one place are the same item; those at different places do not overlap.
    Index index_;
    std::array<Regions, 4> lists_; // By standing, least recently used first.
    uint64_t active_bytes_ = 0;    // Of the regions in use or idle.
    uint64_t mapped_bytes_ = 0;
    std::atomic<uint64_t> surplus_bytes_{0};
    std::vector<Claim*> claims_;
    Lease* leases_ = nullptr;
    Recent<Place, 16384> voided_; // By owner and registration.
};

} // namespace ipcx::memory
