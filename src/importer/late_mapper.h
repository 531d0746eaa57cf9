// Maps, in the background, the memory of keys whose transfers go by proxy until then.
//
// Exporting and mapping a VMM chunk takes about a millisecond, which is longer than its owner takes
// to copy it. So only memory that is used again is mapped.
#pragma once

#include "importer/unpacked_rkey.h"
#include "util/mutex.h"
#include "util/task.h"

#include <list>
#include <map>

namespace ipcx::importer {

// Decides which memory is worth mapping, and maps it without holding up a transfer. It holds the
// keys that wait to be mapped, and owns the Task that maps them. Any thread may call the members,
// and `note_use` and `stop` never throw.
class LateMapper {
public:
    // A function that runs in the background. It maps a key's memory for a context and gives the
    // key its successors, or throws. The context is empty if the process had none.
    using Map = std::function<void(UnpackedRkey&, const std::optional<cuda::Context>&)>;

    explicit LateMapper(Map map);

    // Records that transfers with this key are going by proxy. If they use memory that has been
    // used before, or the same run of chunks has been used many times, the key is queued to be
    // mapped. It is mapped even if UCX releases it first, because the next message is likely to use
    // the same memory. The calling thread chooses the context, because a search for one in the
    // background could activate a context that the program is resetting.
    void note_use(UnpackedRkey& rkey) noexcept;

    // Ends the task, and waits until the deadline for the import that is under way.
    void stop(Time deadline) noexcept { task_.stop(deadline); }

private:
    // Names a run of chunks or an allocation by its exporter, its address and its largest buffer
    // id.
    using Memory = std::tuple<channel::Identity, uint64_t, uint64_t>;

    // How transfers by proxy have used one `Memory` so far.
    struct Uses {
        // The smallest span that holds all of the buffers that were used.
        Span covered;
        unsigned count = 0;
    };

    // A key that is to be mapped, the context for which it is, and the earliest time for that.
    struct Waiting {
        RkeyHandle rkey;
        std::optional<cuda::Context> context;
        Time due;
    };

    bool is_used_again(const PackedRkey& key) IPCX_REQUIRES(mutex_);
    Time step() noexcept;

    // Tries to map the key's memory. Returns how long the key has to wait before another try.
    Duration try_to_map(UnpackedRkey& rkey, const std::optional<cuda::Context>& context) noexcept;

    const Map map_;

    Mutex mutex_{LockRank::late_keys};
    std::map<Memory, Uses> uses_ IPCX_GUARDED_BY(mutex_);
    std::list<Waiting> waiting_ IPCX_GUARDED_BY(mutex_);

    Task task_;
};

} // namespace ipcx::importer
