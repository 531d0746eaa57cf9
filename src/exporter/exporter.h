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
void log_and_ignore(Step step) noexcept
{
    try {
        step();
    } catch (...) {
        IPCX_LOG(diag, "memory may come back late: %s", current_error().what());
    }
}

// Counts as one for as long as it lives.
class Counted {
public:
    explicit Counted(std::atomic<unsigned>& count) : count_(count) { ++count_; }
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;
    ~Counted() { --count_; }

private:
    std::atomic<unsigned>& count_;
};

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

    // Marks a call of the program's that frees or unmaps memory, up to the report that follows it.
    [[nodiscard]] Counted reporting_free() { return Counted(reported_frees_); }

    // On the channel's thread. Finds the frees that no hook has reported, a few times a second
    // while peers are connected. Returns when to call it again.
    Time look_for_frees(Time now) noexcept;

    VmmRanges& vmm_ranges() { return vmm_ranges_; }
    Subscribers& subscribers() { return *subscribers_; }
    Registrations& registrations() { return registrations_; }

    // On the channel's thread. Throws std::bad_alloc.
    void on_request(const std::shared_ptr<channel::Connection>& importer,
                    const channel::Message& request);

    // Keeps the channel's thread out of the driver, which is about to shut down.
    void prepare_exit() noexcept;

private:
    bool is_registered_range(uint64_t user_mapping, Span buffer) noexcept;
    void record(PackedRkey& key) noexcept;

    channel::Channel& channel_;
    const Credentials credentials_;
    VmmRanges vmm_ranges_{credentials_};
    Registrations registrations_{vmm_ranges_};
    const std::shared_ptr<Subscribers> subscribers_; // A free in a stream may outlast this object.
    std::atomic<bool> exiting_{false};
    std::atomic<unsigned> channel_calls_{0};  // Those that may be in the driver.
    std::atomic<unsigned> reported_frees_{0}; // Those that are under way.

    // The channel's thread's own.
    Time next_look_;
    uint64_t next_address_ = 0;
};

} // namespace ipcx::exporter
