// An endpoint to a peer. All endpoints to one peer share the mappings of that peer's memory. The
// mappings are closed when the last of those endpoints is destroyed.
#pragma once

#include "uct/iface.h"

namespace ipcx::uct {

// Turns UCT's calls on an endpoint into posts to the worker's queue. A uct_ep_h of ipcx's points to
// an Ep. UCX's async thread may create an Ep, and after that only the worker's thread may use it.
class Ep : public uct_ep_t {
public:
    Ep(Iface& owner, const channel::Identity& peer);
    Ep(const Ep&) = delete;
    Ep& operator=(const Ep&) = delete;
    ~Ep();

    static Ep& of(uct_ep_h ep) { return *static_cast<Ep*>(ep); }

    [[nodiscard]] const channel::Identity& peer() const { return peer_; }

    ucs_status_t transfer(copy::Direction direction, std::span<const uct_iov_t> iov,
                          uint64_t remote, uct_rkey_t key, uct_completion_t* completion) noexcept;
    ucs_status_t transfer_scattered(copy::Direction direction, void* const* buffers,
                                    const size_t* lengths, const uint64_t* remotes,
                                    const uct_rkey_t* keys, size_t count,
                                    uct_completion_t* completion) noexcept;
    ucs_status_t flush(bool cancel, uct_completion_t* completion);
    void fence();

    // Returns why the endpoint has failed. It returns Status::ok if the endpoint has not failed, or
    // if an earlier call has returned the failure.
    Status take_failure();

private:
    ucs_status_t post(copy::Direction direction, std::span<const copy::Iov> parts,
                      uct_completion_t* completion);
    // Turns the exception that is being handled into the status of a refused transfer.
    ucs_status_t refuse() noexcept;

    Iface& owner_;
    const channel::Identity peer_;
    const importer::PeerInUse in_use_;
    copy::Endpoint queued_;
    bool found_peer_gone_ = false;
    bool failure_taken_ = false;
};

} // namespace ipcx::uct
