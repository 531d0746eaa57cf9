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
    Sharing(const Credentials& credentials, const Settings& settings);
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

    // Returns once the importers have stopped using the registration's keys, or the time is up.
    void invalidate(const Registration& registration) noexcept;

    // The program is about to free or unmap this. `may_wait` says whether its call would block.
    void before_free(Span span, bool (*may_wait)()) noexcept;

    // Keeps the background threads out of the driver, which is about to shut down.
    void prepare_exit(bool in_good_order) noexcept;

private:
    void on_message(const std::shared_ptr<peer::Connection>& connection,
                    peer::Message& message) override;
    void on_end(const peer::Connection& connection, peer::Ending ending) override;

    const Credentials& credentials_;
    Fallbacks fallbacks_;
    Turnover turnover_;
    peer::Deaths deaths_;
    Watchers watchers_;
    const std::shared_ptr<Cache> cache_;

    std::atomic<bool> exiting_{false};
    std::atomic<bool> serving_{false};
    peer::Channel channel_;
};

} // namespace ipcx::memory
