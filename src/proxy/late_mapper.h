// Maps, in the background, the keys whose owner copies for them only until then.
#pragma once

#include "proxy/process.h"
#include "proxy/threads.h"

namespace ipcx::proxy {

// Holds the keys, and has a thread while there are any. For any thread.
class LateMapper {
public:
    LateMapper(importer::Importer& importer, Threads& threads)
        : importer_(importer), threads_(threads)
    {
    }

    // It is tried once in any case, since the next message may use the same memory, and then for as
    // long as anyone else holds it. If this fails, its owner goes on copying.
    void add(importer::UnpackedRkey& rkey) noexcept;

private:
    using Keys = std::list<importer::RkeyHandle>;

    void run() noexcept;
    // Returns whether it is worth another try.
    bool try_to_map(importer::UnpackedRkey& rkey) noexcept;

    importer::Importer& importer_;
    Threads& threads_;
    Mutex mutex_{LockRank::late_keys};
    Keys added_ IPCX_GUARDED_BY(mutex_);
    bool has_thread_ IPCX_GUARDED_BY(mutex_) = false;
};

} // namespace ipcx::proxy
