// The owner's record of who maps which of its allocations, and the notices that it sends them.
#pragma once

#include "cuda/allocation.h"
#include "peer/connection.h"
#include "util/recent.h"

#include <atomic>
#include <set>

namespace ipcx::memory {

class Watchers {
public:
    using Importer = std::shared_ptr<peer::Connection>;

    // No notice waits longer than this for the importers.
    explicit Watchers(Duration patience) : patience_(patience) {}

    void welcome(const Importer& importer);
    void forget(const peer::Connection& importer);

    void add(const Importer& importer, const cuda::Allocation& allocation);
    void remove(const Importer& importer, const peer::Item& item);

    // Just before a free or an unmap. `may_wait` is asked only if there is something to wait for.
    void announce_free(Span freed, bool (*may_wait)());

    // Makes the keys of one registration fail from now on.
    void announce_void(uint64_t registration, Span span);

private:
    struct Watched {
        cuda::Allocation allocation;
        std::map<Importer, unsigned> importers; // With the number of their watches.
    };
    using Table = std::map<uint64_t, Watched>; // By address; entries do not overlap.

    // A step that fails may have lost notices. Without its connection, an importer knows that it
    // hears of no more frees, and closes each mapping once no key uses it.
    template <typename Step>
    void or_refuse_importers(Step step);

    Table::iterator first_overlapping(Span span);
    std::vector<Watched> take_overlapping(Span span);
    void send_notices(const std::vector<Watched>& freed, bool (*may_wait)()) const;
    void wait_for(std::vector<peer::Reply>& replies) const;

    const Duration patience_;
    std::atomic<bool> ever_watched_{false}; // Spares other frees the lock.

    std::mutex mutex_;
    Table watched_;
    std::set<Importer> importers_;
    Recent<uint64_t, 1024> voided_;
};

} // namespace ipcx::memory
