// The owner's side of one mailbox: makes the copies that one requester asks for.
#pragma once

#include "cuda/free_gate.h"
#include "proxy/mailbox.h"
#include "proxy/slot_copier.h"

namespace ipcx::proxy {

// Owns its end of the mailbox. For any thread; only the constructor throws.
class Server {
public:
    // What a thread is willing to do for a requester.
    enum class Effort : uint8_t {
        finish,    // It only looks after copies that are running.
        host_only, // It must not wait for a peer, and so refuses a slot, which it would have to
                   // map.
        all,
    };

    Server(const ProxyDependencies& dependencies, cuda::FreeGate& gate, const Descriptor& mailbox);

    [[nodiscard]] bool has_work() const { return mailbox_->asked != answered_ || is_running_; }

    // Takes the request one step further, unless another thread is doing so. Returns whether it has
    // answered.
    bool advance(Effort effort) noexcept;

    // After this, the requester wakes the owner's thread again if it has to wait.
    void rearm_bell() const { mailbox_->has_rung = 0; }

    // The requester has gone. What has not begun never will.
    void abandon() { is_abandoned_ = true; }
    [[nodiscard]] bool is_abandoned() const { return is_abandoned_; }
    // Whether no copy is running, and no thread is about to start one.
    [[nodiscard]] bool is_idle() noexcept;

private:
    // Both return whether `answer_` is ready.
    bool begin(Effort effort) IPCX_REQUIRES(mutex_);
    bool poll() IPCX_REQUIRES(mutex_);

    RequestHeader read_request() IPCX_REQUIRES(mutex_);
    importer::RkeyHandle map_slot() IPCX_REQUIRES(mutex_);
    void keep_granted(uint64_t staging_size) IPCX_REQUIRES(mutex_);
    void refuse_slot() noexcept IPCX_REQUIRES(mutex_);
    void fail(uint32_t copies_made) noexcept IPCX_REQUIRES(mutex_);

    const ProxyDependencies& dependencies_;
    cuda::FreeGate& gate_;
    const Mailbox mailbox_;
    std::atomic<uint32_t> answered_{0};
    std::atomic<bool> is_running_{false};
    std::atomic<bool> is_abandoned_{false};

    Mutex mutex_{LockRank::server};
    uint32_t number_ IPCX_GUARDED_BY(mutex_) = 0; // Of the request that is being served.
    std::vector<RequestedCopy> copies_ IPCX_GUARDED_BY(mutex_);
    std::vector<Span> spans_ IPCX_GUARDED_BY(mutex_); // They cover the copies.
    std::optional<cuda::FreeGate::Pass> pass_ IPCX_GUARDED_BY(mutex_);
    std::vector<Staged> granted_ IPCX_GUARDED_BY(mutex_);
    Answer answer_ IPCX_GUARDED_BY(mutex_);
    HostCopier by_host_ IPCX_GUARDED_BY(mutex_);
    SlotCopier by_slot_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::proxy
