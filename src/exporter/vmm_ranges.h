// The exporter's side of standing keys.
//
// A "standing key" is a key for a VMM range that the program has registered with ucp_mem_map. It
// outlives the chunks that it was packed for, and reaches whichever chunks lie in the range. The
// range's "generation" is a count in shared memory that rises whenever chunks of the range are
// unmapped, and so tells importers that their mappings are out of date.
#pragma once

#include "exporter/memh.h"
#include "rkey/generations.h"
#include "util/mutex.h"

#include <map>

namespace ipcx::exporter {

// Returns whether the range begins in a VMM chunk, or in what may be a reserved address range that
// has no chunk yet. Returns false if the driver cannot say, as after it has shut down.
bool is_vmm_range(Span span) noexcept;

// Makes the standing keys of the registered VMM ranges, and tells importers which chunks lie in a
// range now. A range is known by the id of its user mapping. This class owns the shared memory for
// the generations, which it creates when a key first needs it. Any thread may call the members.
class VmmRanges {
public:
    explicit VmmRanges(const Credentials& credentials) : credentials_(credentials) {}

    // Adds a range under the id of its user mapping. Throws std::bad_alloc.
    void add(uint64_t id, Span span);

    // Removes the range with that id and returns it, or returns nothing if there is none.
    std::optional<Span> remove(uint64_t id) noexcept;

    // Returns the range with that id. The pointer expires when the range is removed, and has
    // expired already if there is no such range.
    [[nodiscard]] std::weak_ptr<const Span> find(uint64_t id) noexcept;

    // Promises that from now on `after_unmap` follows each of the program's calls of cuMemUnmap.
    // Without that promise no peer may map a range, because the peer would go on using chunks that
    // are no longer the range's.
    void expect_every_unmap() { sees_unmaps_ = true; }

    // Raises the generation of each range that overlaps `span`.
    void after_unmap(Span span) noexcept;

    // Makes a standing key for a buffer in the range with that id.
    PackedRkey make_key(Memh& memh, Span buffer, uint64_t id) noexcept;

    // Answers an importer's request of the type `share_generations` or `describe_run`. Throws
    // Status::freed if the range has been removed, and another error if peers cannot map the range.
    channel::Message serve(const channel::Message& request);

private:
    // The shared memory for the generations, and the descriptor by which importers map it.
    struct Shared {
        Shared() : descriptor(Generations::create()), generations(descriptor) {}

        const Descriptor descriptor;
        const Generations generations;
    };

    // Returns the shared memory, and creates it at the first call. Throws if importers cannot rely
    // on the generations, because `expect_every_unmap` has not been called.
    const Shared& shared();
    Span require(uint64_t id);
    channel::Message describe_run(uint64_t id, Span rest);

    const Credentials& credentials_;
    std::atomic<bool> sees_unmaps_{false};

    Mutex mutex_{LockRank::vmm_ranges};
    // The ranges, by the id of their user mapping.
    std::map<uint64_t, std::shared_ptr<const Span>> ranges_ IPCX_GUARDED_BY(mutex_);
    std::optional<Shared> shared_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::exporter
