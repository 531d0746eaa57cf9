// The memory of an unpacked key may be mapped only later, and may be mapped anew. The result is
// another unpacked key, a successor, through which transfers then go. A standing key has one
// successor for each run of chunks in its range.
#pragma once

#include "util/span.h"
#include "util/spin_lock.h"

#include <memory>
#include <vector>

namespace ipcx::importer {

class UnpackedRkey;

struct ReleaseRkey {
    void operator()(UnpackedRkey* rkey) const;
};

// Owns one reference to a key.
using RkeyHandle = std::unique_ptr<UnpackedRkey, ReleaseRkey>;

// Holds the successors of one key. For any thread.
class Successors {
public:
    // Null unless one of them has all of `remote`.
    RkeyHandle find(Span remote) noexcept;

    // `keys` is in the order of addresses. A transfer holds the key that it uses by itself.
    void replace(std::vector<RkeyHandle> keys) noexcept;

    // The program has a pointer into this successor's mapping, so no replacement releases it.
    // Throws std::bad_alloc.
    void keep_for_good(UnpackedRkey& key);

    // Whether the caller may try to map the key in the background. If so, nobody else may until
    // `end_try` has named the time of the next try.
    bool begin_try(Time now) noexcept;
    void end_try(Time next) noexcept;

private:
    SpinLock lock_{LockRank::successors};
    std::vector<RkeyHandle> current_ IPCX_GUARDED_BY(lock_);
    std::vector<RkeyHandle> kept_ IPCX_GUARDED_BY(lock_);
    Time next_try_ IPCX_GUARDED_BY(lock_);
};

} // namespace ipcx::importer
