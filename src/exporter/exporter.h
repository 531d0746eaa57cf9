// This process's part in sharing GPU memory as the one that has allocated it.
#pragma once

#include "channel/channel.h"
#include "exporter/memh.h"
#include "exporter/registrations.h"
#include "exporter/subscribers.h"
#include "util/log.h"

namespace ipcx::exporter {

// For work within the program's own free or allocation, which must not fail because of it.
template <typename Step>
void or_memory_stays(Step step) noexcept
{
    try {
        step();
    } catch (...) {
        IPCX_LOG(diag, "memory may come back late: %s", current_error().what());
    }
}

// Owns the secret behind its keys' MACs, and the record of who maps what. For any thread.
class Exporter {
public:
    explicit Exporter(channel::Channel& channel);

    [[nodiscard]] const Credentials& credentials() const { return credentials_; }

    // Writes `packed_key_size` bytes, or `short_key_size`.
    void pack(Memh& memh, Span buffer, void* packed) noexcept;

    // Returns once the importers have stopped using the memh's keys, or the time is up.
    void invalidate(const Memh& memh) noexcept;

    // The program's calls. Peers hear of a free only when it takes effect, because a kernel that it
    // waits for may be waiting for their puts into that very memory.
    void after_free(const cuda::Allocation& allocation) noexcept;
    void after_unmap(Span span) noexcept;
    void before_free_on(CUstream stream, const cuda::Allocation& allocation) noexcept;

    Subscribers& subscribers() { return *subscribers_; }
    Registrations& registrations() { return registrations_; }

    // On the channel's thread. Throws std::bad_alloc.
    void on_request(const std::shared_ptr<channel::Connection>& importer,
                    const channel::Message& request);

    // Keeps the channel's thread out of the driver, which is about to shut down.
    void prepare_exit() noexcept;

private:
    channel::Channel& channel_;
    const Credentials credentials_;
    Registrations registrations_;
    const std::shared_ptr<Subscribers> subscribers_; // A free in a stream may outlast this object.
    std::atomic<bool> exiting_{false};
    std::atomic<bool> serving_{false};
};

} // namespace ipcx::exporter
