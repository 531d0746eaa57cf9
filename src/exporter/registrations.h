// Records the registrations whose keys this process honours when a peer asks it to copy. Such a key
// is good exactly while its registration is listed here.
//
// UCP caches the registrations of every memory domain whose transport carries data, so
// ucp_mem_unmap does not end those registrations. ipcx therefore has the memory domain
// cuda_ipcx_map, which carries no data and whose registrations UCP does not cache. That domain sees
// each ucp_mem_map and ucp_mem_unmap, and reports the range here as a "user mapping". A key that
// the program packs for a user mapping carries that mapping's id if the key is unshareable or is a
// standing key.
#pragma once

#include "exporter/vmm_ranges.h"
#include "rkey/grant.h"
#include "util/mutex.h"

#include <unordered_map>
#include <unordered_set>

namespace ipcx::exporter {

// Tells which memory a key may reach now, given the secret id of its registration or user mapping.
// Any thread may call the members. `allow` and `add_user_mapping` throw std::bad_alloc.
class Registrations {
public:
    explicit Registrations(VmmRanges& vmm_ranges) : vmm_ranges_(vmm_ranges) {}

    // Lists the registration if it is new, and lets its keys reach the token's memory in addition
    // to what they reach already.
    void allow(uint64_t id, const channel::AccessToken& token);

    // Ends a registration. Returns the memory that its keys reached, or nothing if it was not
    // listed.
    std::optional<Span> remove(uint64_t id) noexcept;

    // Records one ucp_mem_map. Each user mapping has an id of its own, even if another has the same
    // range.
    void add_user_mapping(uint64_t id, Span span);

    // Records one ucp_mem_unmap. Returns the memory that keys with the user mapping's id may have
    // reached, or nothing if they have reached none.
    std::optional<Span> remove_user_mapping(uint64_t id) noexcept;

    // Returns whether the user mapping with that id has been added and not yet removed.
    [[nodiscard]] bool has_user_mapping(uint64_t id) noexcept;

    // Returns whether a user mapping has ever been added. It stays false for a program that uses
    // UCT without UCP.
    [[nodiscard]] bool has_seen_user_mapping() const
    {
        return has_seen_user_mapping_.load(std::memory_order_relaxed);
    }

    // Returns whether the registration with that id is listed.
    [[nodiscard]] bool has(uint64_t id);

    // Returns the memory that the key behind the grant reaches now. Throws Status::freed if the
    // key's registration has ended.
    [[nodiscard]] Allowance allowance_for(const Grant& grant);

private:
    // `vmm_ranges_` lists each user mapping of a VMM range, from its ucp_mem_map on.
    VmmRanges& vmm_ranges_;
    std::atomic<bool> has_seen_user_mapping_{false};
    Mutex mutex_{LockRank::registrations};
    // The memory that the keys of each registration reach, by the registration's id.
    std::unordered_map<uint64_t, channel::AccessToken> allowed_ IPCX_GUARDED_BY(mutex_);
    std::unordered_set<uint64_t> user_mappings_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::exporter
