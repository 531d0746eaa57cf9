// Remembers which imports have failed. Where an import cannot succeed, each message would otherwise
// have its exporter export the memory in vain.
#pragma once

#include "rkey/packed_rkey.h"
#include "util/clock.h"
#include "util/mutex.h"

#include <functional>
#include <map>

namespace ipcx::importer {

// Refuses imports that are like ones that keep failing, for a time that doubles with each failure.
// Two imports are alike if they have the same exporter, GPU, handle type and local device. Any
// thread may call the members. All but `forget` throw std::bad_alloc.
class ImportFailures {
public:
    // Throws the error of the last import like this one, unless it is time for another try.
    void check(const PackedRkey& key, int device);

    // Returns whether the import can be left to the key's first use, when UCX can no longer stage
    // the data. That is so if the last import like it has succeeded and had a connection to the
    // exporter, whose proxy could therefore serve if this import fails. Before the first import
    // like it, the answer is that of `looks_safe`, which is called without a lock and only once.
    bool is_safe_to_postpone(const PackedRkey& key, int device,
                             const std::function<bool()>& looks_safe);

    // Records an import that has succeeded. `has_channel` says whether it had a connection to the
    // exporter.
    void note_success(const PackedRkey& key, int device, bool has_channel);

    // Records an import that has failed. `check` begins to refuse only if no import like it has
    // ever succeeded, and either one has failed before or this process does not see the GPU.
    void note_failure(const PackedRkey& key, int device, const Error& error);

    // Drops the records of an exporter that has ended.
    void forget(const channel::Identity& exporter) noexcept;

private:
    // What imports have in common if they are alike: exporter, GPU, handle type and local device.
    using Name = std::tuple<channel::Identity, cuda::Uuid, HandleType, int>;

    struct Record {
        bool has_succeeded = false;
        bool is_safe_to_postpone = false;
        std::optional<Error> error;
        Duration pause{};
        Time next_try;
    };

    Mutex mutex_{LockRank::import_failures};
    std::map<Name, Record> records_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::importer
