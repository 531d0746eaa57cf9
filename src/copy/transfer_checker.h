// Checks a posted transfer against its key and its local allocation, before the transfer is queued.
#pragma once

#include "copy/scheduler.h"
#include "util/spin_lock.h"

namespace ipcx::copy {

// One contiguous part of a put or a get.
struct Iov {
    Span local;
    uint64_t remote = 0; // The address in the process that owns the remote memory.
    importer::UnpackedRkey* rkey = nullptr;
};

// Gives the key to use for `remote` in place of a posted key. See Importer::key_for_transfer.
using KeyForTransfer = std::function<importer::RkeyHandle(importer::UnpackedRkey&, Span remote)>;

// Makes sure that both buffers of a transfer may be used, and finds the context and the route that
// will copy between them. The checker remembers its answers until `forget`, so that a series of
// similar transfers needs only its ranges compared.
//
// Only the worker's thread uses the checker, and that thread must not hold the queue's lock.
class TransferChecker {
public:
    // What the queue needs to know to make ops of a part that has passed the check.
    struct Target {
        importer::UnpackedRkey* rkey; // The posted key, or the key that serves in its place.
        WorkerContext* context;       // Null if a proxy makes the copy.
        // The next two members are those of CopyEnds.
        uint64_t remote_to_mapped;
        uint64_t allocations;
        Route route;
        bool is_alias; // See CopyEnds::is_alias.
    };

    // `lock` is the queue's lock, which guards `scheduler`. `forced` is the engine that the user
    // insists on, if any. The arguments that are references must outlive the checker.
    TransferChecker(Scheduler& scheduler, SpinLock& lock, std::optional<Engine> forced,
                    const KeyForTransfer& key_for_transfer)
        : scheduler_(scheduler), lock_(lock), forced_(forced), key_for_transfer_(key_for_transfer)
    {
    }

    // Throws if the part, which must not be empty, cannot be transferred.
    Target check(const Iov& part);

    // Drops the remembered answers. The queue calls this function after each report, because the
    // program may then free or remap that transfer's buffers. Answers about VMM chunks are dropped
    // only if the queue is empty; LocalRanges says why.
    void forget(bool is_queue_empty)
    {
        last_check_.rkey_serial = substituted_serial_ = 0;
        substitutes_.clear();
        local_ranges_.forget_allocations();
        if (is_queue_empty) {
            local_ranges_.forget_chunks();
        }
    }

private:
    // The result of the last full check. Scattered transfers come in long series with one key and
    // one local allocation, which can all share that result. Like an answer of LocalRanges, the
    // result is valid while an op that it was used for is outstanding.
    struct LastCheck {
        // Identifies the key. Its address would not, since a later key may get the same address.
        uint64_t rkey_serial = 0;
        Span local;         // The LocalRange around the local buffer.
        uint32_t frees = 0; // The value of `free_count` before the check.
        Target target{};
    };

    importer::UnpackedRkey& substitute_for(importer::UnpackedRkey& posted, Span remote);
    Target check_in_full(const Iov& part, importer::UnpackedRkey& rkey);
    WorkerContext& context_for(const cuda::Context& context);

    Scheduler& scheduler_;
    SpinLock& lock_;
    const std::optional<Engine> forced_;
    const KeyForTransfer& key_for_transfer_;

    LocalRanges local_ranges_;
    LastCheck last_check_;
    // The keys that have served in place of posted keys since the last `forget`.
    std::vector<importer::RkeyHandle> substitutes_;
    // The UnpackedRkey::serial of the posted key that the last element of `substitutes_` serves
    // for.
    uint64_t substituted_serial_ = 0;
};

// Later transfers with the same posted key reuse its substitute. If the substitute goes by proxy,
// those transfers do too, even if the memory has been mapped meanwhile. Switching to the mapping
// would change their Path, and each such change begins a new batch.
inline importer::UnpackedRkey& TransferChecker::substitute_for(importer::UnpackedRkey& posted,
                                                               Span remote)
{
    const auto serves = [&](const importer::UnpackedRkey& rkey) {
        return rkey.check(remote) == Status::ok && rkey.is_up_to_date();
    };
    if (posted.serial() == substituted_serial_ && serves(*substitutes_.back())) {
        return *substitutes_.back();
    }
    importer::UnpackedRkey* rkey = &posted;
    if (key_for_transfer_) {
        rkey = substitutes_.emplace_back(key_for_transfer_(posted, remote)).get();
        substituted_serial_ = posted.serial();
    }
    if (const Status status = rkey->check(remote); status != Status::ok) {
        throw rkey->explain(status, remote);
    }
    return *rkey;
}

inline TransferChecker::Target TransferChecker::check(const Iov& part)
{
    const Span remote{part.remote, part.local.length};
    const bool serves = !part.rkey->may_be_mapped_later() &&
                        part.rkey->check(remote) == Status::ok && part.rkey->is_up_to_date();
    importer::UnpackedRkey& rkey = serves ? *part.rkey : substitute_for(*part.rkey, remote);
    const bool is_like_last = rkey.serial() == last_check_.rkey_serial &&
                              remote.length < least_bulk &&
                              last_check_.local.contains(part.local) &&
                              last_check_.frees == free_count.load(std::memory_order_relaxed);
    return is_like_last ? last_check_.target : check_in_full(part, rkey);
}

} // namespace ipcx::copy
