// The registrations whose keys this process honours when a peer asks it to copy. A key is good
// exactly while its registration is listed here.
//
// UCP caches the registrations of every memory domain that has a lane, so ucp_mem_unmap does not
// end them. A memory domain that is not cached sees each ucp_mem_map and ucp_mem_unmap, and lists
// the range here as a user mapping. A key that is packed for just that range belongs to the user
// mapping.
#pragma once

#include "exporter/vmm_ranges.h"
#include "rkey/grant.h"
#include "util/mutex.h"

#include <map>
#include <unordered_map>

namespace ipcx::exporter {

// For any thread. The members that add throw std::bad_alloc.
class Registrations {
public:
    explicit Registrations(VmmRanges& vmm_ranges) : vmm_ranges_(vmm_ranges) {}

    // Lets the keys of this registration reach the token's memory too.
    void allow(uint64_t id, const channel::AccessToken& token);

    // Both return the memory that no key reaches from now on, if any key did.
    std::optional<Span> remove(uint64_t id) noexcept;
    std::optional<Span> remove_user_mapping(Span span) noexcept;

    // User mappings of one range share the id of the first, and end with the last.
    void add_user_mapping(Span span, uint64_t id);
    [[nodiscard]] std::optional<uint64_t> user_mapping_of(Span span) noexcept;
    // False for a program that uses UCT by itself.
    [[nodiscard]] bool has_seen_user_mapping() const
    {
        return has_seen_user_mapping_.load(std::memory_order_relaxed);
    }

    [[nodiscard]] bool has(uint64_t id);

    // What the grant allows. Throws Status::freed if its registration has ended.
    [[nodiscard]] Allowance allowance_for(const Grant& grant);

private:
    struct UserMapping {
        uint64_t id = 0;
        size_t count = 0;
    };

    VmmRanges& vmm_ranges_; // Has the user mappings of VMM ranges too.
    std::atomic<bool> has_seen_user_mapping_{false};
    Mutex mutex_{LockRank::registrations};
    std::unordered_map<uint64_t, channel::AccessToken> allowed_ IPCX_GUARDED_BY(mutex_); // By id.
    // By start and length.
    std::map<std::pair<uint64_t, uint64_t>, UserMapping> user_mappings_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::exporter
