// Records which region each unpacked key uses, so that the cache can make single keys fail.
#pragma once

#include "importer/cached_region.h"
#include "util/recent.h"

namespace ipcx::importer {

// The link from one unpacked key to the region that maps the key's memory. The key owns its
// binding.
struct Binding {
    // The region that the key uses. It is null if the key has never been bound to one.
    RegionPtr region;
    // Any value but `ok` is the reason why the key fails, even if its region is still valid.
    std::atomic<Status> status{Status::ok};
    // The id of the registration (uct_mem_h) for which the exporter packed the key. It is zero if
    // the key goes by proxy, because the exporter then checks each request itself.
    uint64_t memh_id = 0;

    // The binding's neighbours in the list that Bindings keeps, under RegionTable's lock.
    Binding* previous = nullptr;
    Binding* next = nullptr;
};

// Lets RegionTable reach every unpacked key that is bound to a region. It does not own the
// bindings. The table uses it only under its lock.
class Bindings {
public:
    // Binds to the region and lists the binding. The binding fails at once if its registration is
    // among those that `invalidate` remembers.
    void add(Binding& binding, const RegionPtr& region);

    // Takes the binding off the list. The binding keeps its reference to the region.
    void remove(Binding& binding);

    // Makes the keys of one registration fail. A key that is unpacked later fails too, for as long
    // as the registration is among the last 16384 to be invalidated. Returns the regions that the
    // registration's keys use. Throws std::bad_alloc.
    std::vector<RegionPtr> invalidate(const channel::Identity& exporter, uint64_t memh_id);

    // Gives Status::unmapped to each working key whose region satisfies `is_going`, so that the key
    // maps its memory again at its next use. A key whose memory has gone goes on failing.
    template <typename Predicate>
    void mark_unmapped(Predicate is_going)
    {
        for (Binding* binding = first_; binding != nullptr; binding = binding->next) {
            if (Status works = Status::ok;
                is_going(binding->region) && binding->region->valid_chunks() != 0) {
                binding->status.compare_exchange_strong(works, Status::unmapped);
            }
        }
    }

private:
    Binding* first_ = nullptr;
    // The registrations that were invalidated last, each as its exporter and its id.
    Recent<std::pair<channel::Identity, uint64_t>, 16384> invalid_memhs_;
};

} // namespace ipcx::importer
