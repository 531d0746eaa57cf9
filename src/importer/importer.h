// The importer turns a peer's packed key into something that a transfer can use, if possible by
// mapping the peer's GPU memory into this process.
//
// The headers of this folder use these words:
// - The "exporter" or "owner" is the process that has allocated the memory and packed the key.
// - "Legacy" memory comes from cudaMalloc and is shared by cuIpcGetMemHandle. The other two kinds
//   are VMM memory (cuMemCreate) and pool memory (cudaMallocFromPoolAsync).
// - A "chunk" is one mapped piece of VMM memory. A legacy or pool allocation counts as one chunk. A
//   "run" is a series of chunks without a gap.
// - A "region" is an allocation or a run of an exporter's that is mapped in this process.
// - The "control channel" is the socket over which processes that use ipcx talk to each other; see
//   channel/channel.h.
// - A "notice" is an exporter's report, over the control channel, that it has freed memory, has
//   invalidated a registration or is out of memory.
// - A "message" is one that the program sends through UCP, unless it is a channel::Message.
// - A transfer goes "by proxy" if the owner makes the copy on request, because the memory is not
//   mapped here. A "slot" is a GPU buffer through which the proxy passes data.
// - UCX "stages" a transfer, which means that it sends the data by its own slower protocols, if
//   unpacking the key fails.
// - A "standing key" is a key for a VMM range that was registered with ucp_mem_map. It reaches
//   whichever chunks lie in that range until ucp_mem_unmap. The range's "generation" counts how
//   often its owner has unmapped chunks in it.
// - A "successor" is an unpacked key that carries the transfers of another; see successors.h.
#pragma once

#include "channel/failed_peers.h"
#include "importer/cache.h"
#include "importer/late_mapper.h"

namespace ipcx::importer {

// Returns whether the last key that this thread has unpacked is for memory that this process cannot
// reach, for a reason that is likely to keep the key's owner from reaching this process's memory
// too. Two GPUs without peer access are an example. Unpacking a placeholder key (see `no_key` in
// rkey/packed_rkey.h) leaves the answer as it was.
bool was_last_key_out_of_reach();

// What this process's exporter knows about one of its own keys, beyond what the key holds. The
// importer needs it when a process unpacks a key that it has packed itself.
struct OwnMemory {
    // The largest CU_POINTER_ATTRIBUTE_BUFFER_ID of the key's memory. A short key (see
    // rkey/packed_rkey.h) has no room for that id.
    uint64_t newest = 0;
    // The registered range of a standing key. The pointer expires with ucp_mem_unmap.
    std::weak_ptr<const Span> range;
};

// Unpacks keys, and chooses for each whether its memory is mapped now, mapped later, copied by
// proxy or staged by UCX.
//
// The destructor closes every mapping, and must run after the channel has stopped. Any thread may
// call the members. Wherever a member takes `local_device`, that is the device of the local buffer,
// or `cuda::no_device` if it is not known.
class Importer {
public:
    // `find_own` looks up a key that this process has packed, and throws if that key is no longer
    // good.
    Importer(const CacheSettings& settings, channel::Channel& channel,
             const channel::FailedPeers& failed_peers, Fallbacks& fallbacks,
             std::function<OwnMemory(const PackedRkey&)> find_own);
    Importer(const Importer&) = delete;
    Importer& operator=(const Importer&) = delete;
    ~Importer();

    // Unpacks a key, whose transfers then use a mapping or go by proxy. Returns null if UCX has to
    // stage the data.
    RkeyHandle unpack(const void* packed, int local_device) noexcept;

    // Unpacks a key without turning to the proxy. Throws if this process cannot reach the memory
    // itself. If the memory or its exporter is gone, the result may instead be a key whose
    // transfers fail. Without a `context`, the calling thread chooses one.
    RkeyHandle map(const PackedRkey& key, int local_device, ImportTime time = ImportTime::now,
                   const cuda::Context* context = nullptr);

    // Unpacks a key without mapping its memory. Its transfers go by proxy until the memory is used
    // again or the program asks for a pointer to it, either of which has the memory mapped.
    RkeyHandle leave_for_later(const PackedRkey& key, int local_device = cuda::no_device);

    // Returns the key that carries a transfer to `remote`, for the case that `rkey` itself may not
    // be final for that transfer (see UnpackedRkey::is_final_for). The result is `rkey`, one of its
    // successors, or a key that goes by proxy. It is too late for UCX to stage the data, so this
    // throws only if the owner cannot be asked either.
    RkeyHandle key_for_transfer(UnpackedRkey& rkey, Span remote);

    // Maps the memory of a key that was unpacked earlier, and gives the key successors for that
    // memory. For a standing key, that memory is the chunks that lie in its range at this time.
    // Throws if the memory cannot be mapped for `context`.
    void map_late(UnpackedRkey& rkey, const cuda::Context& context);

    // Ends the imports in the background, and waits until the deadline for the one under way.
    void stop(Time deadline) noexcept;

    // The fork handlers. A fork waits for the `map_late` that is under way, because the child's
    // copies of that import's file descriptors would keep the peer's chunks allocated.
    void before_fork() IPCX_NO_THREAD_SAFETY_ANALYSIS { late_mutex_.lock(); }
    void after_fork() IPCX_NO_THREAD_SAFETY_ANALYSIS { late_mutex_.unlock(); }

    Cache& cache() { return *cache_; }

private:
    // When a key's memory is being mapped. UCX can stage the data only if the key is still being
    // unpacked.
    enum class Occasion : uint8_t { unpacking, transfer };

    RkeyHandle map_or_ask_owner(const PackedRkey& key, int local_device, Occasion occasion);
    RkeyHandle map_own(const PackedRkey& key, int local_device);
    [[nodiscard]] bool is_left_to_owner(const PackedRkey& key);
    void map_runs(UnpackedRkey& rkey, const cuda::Context& context);
    void map_in_background(UnpackedRkey& rkey, const std::optional<cuda::Context>& context);
    RkeyHandle by_proxy(const PackedRkey& key, int local_device, bool may_be_mapped_later);

    channel::Channel& channel_;
    const channel::FailedPeers& failed_peers_;
    Fallbacks& fallbacks_;
    const std::function<OwnMemory(const PackedRkey&)> find_own_;
    const std::shared_ptr<Cache> cache_;
    // Lets one `map_late` run at a time. It is held across an import, which has no time limit as a
    // whole.
    Mutex late_mutex_{LockRank::late_import};
    LateMapper late_mapper_;
};

} // namespace ipcx::importer
