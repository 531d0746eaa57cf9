// This process's part in sharing GPU memory, as owner and as importer, while UCX is open.
#pragma once

#include "memory/cache.h"
#include "memory/registration.h"
#include "memory/turnover.h"
#include "memory/watchers.h"
#include "peer/deaths.h"

namespace ipcx::memory {

// The current context or an active primary one, preferably on one of these devices. Throws
// Status::no_context if there is none.
cuda::Context context_for_import(int local_device, int owning_device);

class Sharing final : private peer::ChannelHandler {
public:
    explicit Sharing(const Settings& settings);
    Sharing(const Sharing&) = delete;
    Sharing& operator=(const Sharing&) = delete;
    ~Sharing();

    [[nodiscard]] const Credentials& credentials() const { return credentials_; }
    Fallbacks& fallbacks() { return fallbacks_; }
    Turnover& turnover() { return turnover_; }
    peer::Deaths& deaths() { return deaths_; }
    peer::Channel& channel() { return channel_; }

    // Writes sizeof(Key) bytes.
    void pack(Registration& registration, Span buffer, void* packed) noexcept;

    // Null if UCX has to stage the data. `local_device` is where the local buffer is, if known.
    LeaseHandle unpack(const void* packed, int local_device) noexcept;

    // Whether the driver could not map the last key that this thread has unpacked.
    static bool was_last_key_out_of_reach();

    // Returns once the importers have stopped using the registration's keys, or the time is up.
    void invalidate(const Registration& registration) noexcept;

    // The program's calls. Peers hear of a free only when it takes effect, because a kernel that it
    // waits for may be waiting for their puts into that very memory.
    void after_free(const cuda::Allocation& allocation) noexcept;
    void after_unmap(Span span) noexcept;
    void before_free_on(CUstream stream, const cuda::Allocation& allocation) noexcept;

    // The driver has refused the program memory. Has the freed memory of that GPU closed wherever
    // it is mapped and that is safe, and waits for that up to the time limit. Returns whether there
    // was any.
    bool make_room() noexcept;

    // Keeps the background threads out of the driver, which is about to shut down.
    void prepare_exit(bool in_good_order) noexcept;

private:
    void on_message(const std::shared_ptr<peer::Connection>& connection,
                    peer::Message& message) override;
    void on_end(const peer::Connection& connection, peer::Ending ending) override;

    const Credentials credentials_;
    Fallbacks fallbacks_;
    Turnover turnover_;
    peer::Deaths deaths_;
    const std::shared_ptr<Watchers> watchers_; // A free in a stream may outlast this object.
    const std::shared_ptr<Cache> cache_;

    std::atomic<bool> exiting_{false};
    std::atomic<bool> serving_{false};
    peer::Channel channel_;
};

} // namespace ipcx::memory
