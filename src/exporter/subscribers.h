// The exporter's record of which importer maps which of its chunks, and the notices that it sends
// those importers. An importer "subscribes" to a chunk to be told when the chunk is freed.
#pragma once

#include "channel/connection.h"
#include "cuda/allocation.h"
#include "rkey/packed_rkey.h"
#include "util/mutex.h"
#include "util/recent.h"

#include <atomic>
#include <set>

namespace ipcx::exporter {

// Tells importers when memory that they map is freed, so that they stop using it and close their
// mappings. It holds the connection to each importer. Any thread may call the members.
//
// If the notices of a free cannot be made, this class ends the connections to all importers and
// throws. The importers then know that they will hear of no more frees.
class Subscribers {
public:
    using Importer = std::shared_ptr<channel::Connection>;
    using PoolHandle = std::shared_ptr<const cuda::Shareable>;

    // `timeout` is the longest that an announcement waits for the importers' answers.
    explicit Subscribers(Duration timeout) : timeout_(timeout) {}

    // Adds an importer that has shown a good key, and tells it of the recent invalidations.
    void add_importer(const Importer& importer);

    // Drops an importer whose connection has ended, together with its subscriptions.
    void forget(const channel::Connection& importer);

    // Records a chunk, which must happen before an importer can subscribe to it. An older chunk
    // that is recorded at the same addresses must have been freed without any hook reporting it,
    // and its free is announced now.
    void record(const Chunk& chunk, HandleType handle_type, const cuda::Uuid& gpu);

    // Returns whether the chunk is recorded and its free has not been announced.
    [[nodiscard]] bool has(const Chunk& chunk);

    // Subscribes the importer to a chunk. Returns false if the chunk has been freed. `is_allocated`
    // says whether the driver still knows the chunk.
    bool add(const Importer& importer, const Chunk& chunk, bool is_allocated);

    // Takes back one of the importer's subscriptions to the chunk.
    void remove(const Importer& importer, const Chunk& chunk);

    // To be called when the program has put the allocation's free in a stream that has yet to reach
    // it. Until that free is announced, importers can still subscribe to the allocation and get a
    // handle for its pool, although the driver may no longer know the allocation.
    void keep_until_announced(const cuda::Allocation& allocation);

    // Returns the pool handle that `keep_until_announced` has kept for the chunk, or null.
    PoolHandle kept_pool_of(const Chunk& chunk);

    // Announces the free of a legacy or pool allocation, and makes no driver call. If `may_wait` is
    // set and the allocation is legacy memory of at least `least_large_allocation` bytes, the call
    // waits until the importers have heard of the free.
    void announce_free(const Chunk& chunk, bool may_wait);

    // Announces the free of those recorded chunks in `span` that the driver no longer has mapped,
    // and waits until the importers have closed them.
    void announce_unmap(Span span);

    // Returns false if there can be no subscription, because no importer is connected or no chunk
    // is recorded.
    [[nodiscard]] bool may_have_any();

    // Returns at most `limit` recorded chunks from that address on, in the order of their
    // addresses.
    std::vector<Chunk> list(uint64_t from_address, size_t limit);

    // Announces the free of a chunk if the driver confirms that it is gone, unless the free waits
    // in a stream and will be announced from there.
    void announce_unreported_free(const Chunk& chunk);

    // Makes the keys of the registration with that id fail in all importers from now on, and waits
    // for the importers' answers.
    void announce_invalidation(uint64_t memh);

    // Returns how many bytes of legacy memory on that GPU this process has freed and importers
    // still map.
    [[nodiscard]] uint64_t freed_bytes_on(const cuda::Uuid& gpu);

    // Asks the importers that map freed memory of that GPU to close their mappings. Returns their
    // pending replies.
    std::vector<channel::Reply> announce_out_of_memory(const cuda::Uuid& gpu);

    // Waits until the deadline for the replies. It goes on without an importer that fails, is
    // stopped or does not answer in time.
    static void wait_for(std::vector<channel::Reply>& replies, Time deadline);

private:
    // One recorded chunk.
    struct Subscribed {
        Chunk chunk;
        HandleType handle_type;
        cuda::Uuid gpu;
        // The importers that subscribe to the chunk, each with the number of its subscriptions.
        std::map<Importer, unsigned> importers{};
        // True once `keep_until_announced` has been called for the chunk.
        bool is_kept = false;
        PoolHandle pool{};
    };
    using Table = std::map<uint64_t, Subscribed>;

    template <typename Step>
    void or_refuse_importers(Step step);
    template <typename Predicate>
    void announce(Span span, bool may_wait, Predicate is_freed);

    Subscribed* find(const Chunk& chunk) IPCX_REQUIRES(mutex_);
    Table::iterator first_overlapping(Span span) IPCX_REQUIRES(mutex_);
    Table::iterator erase_if_unsubscribed(Table& table, Table::iterator entry)
        IPCX_REQUIRES(mutex_);

    const Duration timeout_;
    // False until the first chunk is recorded, so that a free takes no lock before then.
    std::atomic<bool> has_any_{false};

    Mutex mutex_{LockRank::subscribers};
    // The recorded chunks whose free has not been announced, by address. They do not overlap.
    Table allocated_ IPCX_GUARDED_BY(mutex_);
    // The freed legacy allocations that importers have yet to close, by buffer id.
    Table freed_ IPCX_GUARDED_BY(mutex_);
    // The total size of the allocations in `freed_`, for each GPU.
    std::map<cuda::Uuid, uint64_t> freed_bytes_ IPCX_GUARDED_BY(mutex_);
    std::map<CUmemoryPool, std::weak_ptr<const cuda::Shareable>>
        kept_pools_ IPCX_GUARDED_BY(mutex_);
    std::set<Importer> importers_ IPCX_GUARDED_BY(mutex_);
    // The ids of the registrations that were invalidated last, for importers that connect later.
    Recent<uint64_t, 1024> invalidated_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::exporter
