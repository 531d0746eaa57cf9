// The owner's end of one mailbox (see mailbox.h).
#pragma once

#include "cuda/free_gate.h"
#include "proxy/mailbox.h"
#include "proxy/slot_copier.h"

namespace ipcx::proxy {

// Checks and makes the copies that one requester asks for. A Server owns its mapping of the
// mailbox. Any thread may call a Server, and only the constructor throws.
class Server {
public:
    // How much work the thread that calls `advance` may take on.
    enum class Effort : uint8_t {
        // The thread only completes the copies that are running, and begins no request.
        finish,
        // The thread must not wait for a peer. It therefore refuses a request that uses a slot,
        // because mapping the slot waits for the requester.
        host_only,
        // The thread serves any request.
        all,
    };

    Server(const ProxyDependencies& dependencies, cuda::FreeGate& gate, const Descriptor& mailbox);

    // Whether a request is waiting or its copies are running.
    [[nodiscard]] bool has_work() const { return mailbox_->asked != answered_ || is_running_; }

    // Takes the current request one step further, unless another thread is doing so. Returns
    // whether this call has answered the request.
    bool advance(Effort effort) noexcept;

    // Clears MailboxLayout::has_rung, so that the requester wakes the proxy thread again the next
    // time that it has to wait.
    void rearm_bell() const { mailbox_->has_rung = 0; }

    // Records that the requester has gone or has replaced this mailbox. A request that has not
    // begun never will.
    void abandon() { is_abandoned_ = true; }

    [[nodiscard]] bool is_abandoned() const { return is_abandoned_; }

    // Whether no copy is running, and no thread is about to start one.
    [[nodiscard]] bool is_idle() noexcept;

private:
    // `begin` starts the waiting request, and `poll` checks on its running copies. Both functions
    // return whether `answer_` is ready.
    bool begin(Effort effort) IPCX_REQUIRES(mutex_);
    bool poll() IPCX_REQUIRES(mutex_);

    // Copies the request out of the mailbox, and fills `copies_` and `spans_`. Throws if the
    // request is malformed.
    RequestHeader read_request() IPCX_REQUIRES(mutex_);

    importer::RkeyHandle map_slot() IPCX_REQUIRES(mutex_);

    // Fills `granted_` with the request's copies, and stops at the first one that its grant does
    // not allow or that lies outside the staging memory.
    void keep_granted(uint64_t staging_size) IPCX_REQUIRES(mutex_);

    // `refuse_slot` and `fail` log the exception that is being handled, and set `answer_`.
    void refuse_slot() noexcept IPCX_REQUIRES(mutex_);
    void fail(uint32_t copies_made) noexcept IPCX_REQUIRES(mutex_);

    const ProxyDependencies& dependencies_;
    cuda::FreeGate& gate_;
    const Mailbox mailbox_;
    std::atomic<uint32_t> answered_{0};
    std::atomic<bool> is_running_{false};
    std::atomic<bool> is_abandoned_{false};

    Mutex mutex_{LockRank::server};

    // The number of the request that is being served.
    uint32_t number_ IPCX_GUARDED_BY(mutex_) = 0;

    std::vector<RequestedCopy> copies_ IPCX_GUARDED_BY(mutex_);

    // Ranges of the owner's memory that together cover all of `copies_`.
    std::vector<Span> spans_ IPCX_GUARDED_BY(mutex_);

    // Makes a free of the memory in `spans_` wait while the request's copies run.
    std::optional<cuda::FreeGate::Pass> pass_ IPCX_GUARDED_BY(mutex_);

    std::vector<Staged> granted_ IPCX_GUARDED_BY(mutex_);
    Answer answer_ IPCX_GUARDED_BY(mutex_);
    HostCopier by_host_ IPCX_GUARDED_BY(mutex_);
    SlotCopier by_slot_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::proxy
