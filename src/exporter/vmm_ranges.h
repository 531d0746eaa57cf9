// The VMM ranges that the program has registered with ucp_mem_map. Their keys are standing keys,
// which outlive the chunks that they were packed for. This is the owner's side of them.
#pragma once

#include "exporter/memh.h"
#include "rkey/generations.h"
#include "util/mutex.h"

#include <map>

namespace ipcx::exporter {

// Whether the range begins in a VMM chunk, or in what may be a reservation that has no chunk yet.
bool is_vmm_range(Span span);

// Owns the generations, from the first key that needs them. A range is known by the id of its user
// mapping. For any thread.
class VmmRanges {
public:
    explicit VmmRanges(const Credentials& credentials) : credentials_(credentials) {}

    // Adding a range again does nothing. Throws std::bad_alloc.
    void add(uint64_t id, Span span);
    // Returns whether there was such a range.
    bool remove(uint64_t id) noexcept;

    // Expires when the range is removed.
    [[nodiscard]] std::weak_ptr<const Span> find(uint64_t id) noexcept;

    // From now on `after_unmap` follows each of the program's calls of cuMemUnmap. Until then no
    // peer may map a range, since it would go on using chunks that are no longer the range's.
    void expect_every_unmap() { sees_unmaps_ = true; }
    void after_unmap(Span span) noexcept;

    // A standing key for a buffer in the range `id`.
    PackedRkey make_key(Memh& memh, Span buffer, uint64_t id) noexcept;

    // Answers `share_generations` or `describe_run`. Throws Status::freed if the range has been
    // removed, and another error if peers cannot map it.
    channel::Message serve(const channel::Message& request);

private:
    struct Shared {
        Shared() : descriptor(Generations::create()), generations(descriptor) {}

        const Descriptor descriptor;
        const Generations generations;
    };

    // Throws if peers cannot rely on the generations.
    const Shared& shared();
    Span require(uint64_t id);
    channel::Message describe_run(uint64_t id, Span rest);

    const Credentials& credentials_;
    std::atomic<bool> sees_unmaps_{false};

    Mutex mutex_{LockRank::vmm_ranges};
    std::map<uint64_t, std::shared_ptr<const Span>> ranges_ IPCX_GUARDED_BY(mutex_); // By id.
    std::optional<Shared> shared_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::exporter
