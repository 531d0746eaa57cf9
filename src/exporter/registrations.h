// Records the registrations whose keys this process honours when a peer asks it to copy. Such a key
// is good exactly while its registration is listed here.
//
// UCP caches the registrations of every memory domain whose transport carries data, so
// ucp_mem_unmap does not end those registrations. ipcx therefore has the memory domain
// cuda_ipcx_map, which carries no data and whose registrations UCP does not cache. That domain sees
// each ucp_mem_map and ucp_mem_unmap, and lists the range here as a "user mapping". A key that is
// packed for exactly that range carries the user mapping's id if the key is unshareable or is a
// standing key.
#pragma once

#include "exporter/vmm_ranges.h"
#include "rkey/grant.h"
#include "util/mutex.h"

#include <map>
#include <unordered_map>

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

    // Records one ucp_mem_unmap. Returns `span` if this call undoes the last remaining ucp_mem_map
    // of the range, and keys with the user mapping's id may have reached the range. Otherwise
    // returns nothing.
    std::optional<Span> remove_user_mapping(Span span) noexcept;

    // Records one ucp_mem_map. All user mappings of the same range share the id of the first one,
    // and that id is good until the last one is removed.
    void add_user_mapping(Span span, uint64_t id);

    // Returns the id of the user mapping of exactly this range, if there is one.
    [[nodiscard]] std::optional<uint64_t> user_mapping_of(Span span) noexcept;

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
    struct UserMapping {
        uint64_t id = 0;
        size_t count = 0;
    };

    // Each user mapping of a VMM range is listed in `vmm_ranges_` as well as in `user_mappings_`.
    VmmRanges& vmm_ranges_;
    std::atomic<bool> has_seen_user_mapping_{false};
    Mutex mutex_{LockRank::registrations};
    // The memory that the keys of each registration reach, by the registration's id.
    std::unordered_map<uint64_t, channel::AccessToken> allowed_ IPCX_GUARDED_BY(mutex_);
    // The user mappings, by the start and the length of their range.
    std::map<std::pair<uint64_t, uint64_t>, UserMapping> user_mappings_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::exporter
