// Where an import cannot succeed, each message would have its exporter export the memory in vain.
// So imports that are like one that has failed are refused, for a time that doubles.
#pragma once

#include "rkey/packed_rkey.h"
#include "util/clock.h"
#include "util/mutex.h"

#include <map>

namespace ipcx::importer {

// For any thread. The `note` members throw std::bad_alloc.
class ImportFailures {
public:
    // Throws the error of the last such import, unless it is time for another try.
    void check(const PackedRkey& key, int device);

    // Whether such an import has succeeded, and the exporter's proxy could serve if the next fails.
    bool is_safe_to_postpone(const PackedRkey& key, int device);

    void note_success(const PackedRkey& key, int device, bool has_channel);
    void note_failure(const PackedRkey& key, int device, const Error& error);
    void forget(const channel::Identity& exporter) noexcept;

private:
    using Name = std::tuple<channel::Identity, cuda::Uuid, HandleType, int>;

    struct Record {
        bool has_succeeded = false;
        bool has_channel = false;
        std::optional<Error> error;
        Duration pause{};
        Time next_try;
    };

    Mutex mutex_{LockRank::import_failures};
    std::map<Name, Record> records_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::importer
