// Where an import cannot succeed, each message would have its owner export the memory in vain. So
// imports that are like one that has failed are refused, for a time that doubles.
#pragma once

#include "memory/key.h"
#include "util/clock.h"

#include <map>
#include <mutex>

namespace ipcx::memory {

// For any thread.
class ImportFailures {
public:
    // Throws the error of the last such import, unless it is time for another try.
    void check(const Key& key, int device);

    void note_success(const Key& key, int device);
    void note_failure(const Key& key, int device, const Error& error);
    void forget(const peer::Identity& owner) noexcept;

private:
    using Name = std::tuple<peer::Identity, cuda::Uuid, Kind, int>;

    struct Record {
        bool has_succeeded = false;
        std::optional<Error> error;
        Duration pause{};
        Time next_try;
    };

    std::mutex mutex_;
    std::map<Name, Record> records_;
};

} // namespace ipcx::memory
