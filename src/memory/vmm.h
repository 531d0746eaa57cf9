// Each reservation of an owner's has its like here, in which a chunk is mapped once, at the same
// offset, however many keys cover it.
#pragma once

#include "memory/mapping.h"
#include "memory/owner_link.h"

namespace ipcx::memory {

class Mirror;

// For any thread.
class Reservations {
public:
    // The caller makes sure that nobody else is importing these chunks.
    std::unique_ptr<Mapping> map(OwnerLink& owner, const Key& key, const std::vector<Item>& items);

private:
    using Name = std::tuple<peer::Identity, uint64_t, uint64_t>;

    std::shared_ptr<Mirror> mirror_for(const Key& key, bool anew);

    std::mutex mutex_;
    std::map<Name, std::weak_ptr<Mirror>> mirrors_;
};

} // namespace ipcx::memory
