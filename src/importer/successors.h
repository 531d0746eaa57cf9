// Lets an unpacked key use a mapping that was made after the key was unpacked.
//
// The memory of an unpacked key may be mapped only later, and may be mapped anew. The result is
// another unpacked key, a "successor", through which the first key's transfers then go. A standing
// key has one successor for each run of chunks in its range.
#pragma once

#include "util/span.h"
#include "util/spin_lock.h"

#include <memory>
#include <vector>

namespace ipcx::importer {

class UnpackedRkey;

// The deleter of RkeyHandle, which releases one reference.
struct ReleaseRkey {
    void operator()(UnpackedRkey* rkey) const;
};

// Owns one reference to an unpacked key.
using RkeyHandle = std::unique_ptr<UnpackedRkey, ReleaseRkey>;

// Finds the successor that carries a transfer. It holds the successors of one key, and any thread
// may call its members.
class Successors {
public:
    // Returns the successor whose bounds hold all of `remote`, or null if there is none.
    RkeyHandle find(Span remote) noexcept;

    // Replaces all successors with `keys`, which must be in the order of their addresses. A
    // transfer under way is not affected, because it holds its own reference to the key that it
    // uses.
    void replace(std::vector<RkeyHandle> keys) noexcept;

    // Keeps a successor alive even after `replace`, because the program has a pointer into that
    // successor's mapping. Throws std::bad_alloc.
    void keep_for_good(UnpackedRkey& key);

    // Returns whether the caller may try to map the key in the background. If the caller may,
    // nobody else may until the caller has called `end_try`.
    bool begin_try(Time now) noexcept;

    // Ends the try that `begin_try` has allowed, and allows the next one from the time `next` on.
    void end_try(Time next) noexcept;

private:
    SpinLock lock_{LockRank::successors};
    std::vector<RkeyHandle> current_ IPCX_GUARDED_BY(lock_);
    std::vector<RkeyHandle> kept_ IPCX_GUARDED_BY(lock_);
    Time next_try_ IPCX_GUARDED_BY(lock_);
};

} // namespace ipcx::importer
