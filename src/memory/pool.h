// The pools that this process has imported: each once, however many of its allocations are mapped.
#pragma once

#include "cuda/pool_import.h"
#include "memory/mapping.h"
#include "memory/owner_link.h"

namespace ipcx::memory {

class Pools {
public:
    // An unused import keeps the memory of a pool that its owner destroys, and nothing reports
    // that. So it stays only long enough for the next allocation of a busy loop.
    static constexpr Duration linger = std::chrono::milliseconds(250);

    // The caller makes sure that no other mapping has this allocation's addresses.
    std::unique_ptr<Mapping> map(OwnerLink& owner, const Key& key);

    // Destroys the imports that have been unused for `idle`. Returns when to call again.
    std::optional<Time> sweep(Duration idle) noexcept;

private:
    // Its lock keeps a pool's import and destruction apart.
    struct Slot {
        std::mutex mutex;
        std::shared_ptr<cuda::ImportedPool> pool;
        std::optional<Time> unused_since;
    };
    using Name = std::pair<peer::Identity, uint64_t>;

    std::shared_ptr<Slot> slot_for(const Key& key);

    std::mutex mutex_;
    std::map<Name, std::shared_ptr<Slot>> slots_;
};

} // namespace ipcx::memory
