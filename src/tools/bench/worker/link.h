// UCP, through its public interface only. Nothing here has a time limit: the coordinator ends a
// process that does not answer.
#pragma once

#include "tools/bench/workload.h"

#include <ucp/api/ucp.h>
#include <vector>

namespace ipcx::bench {

void check_ucx(ucs_status_t status, const char* call);

// For an operation whose end only a later flush tells.
inline void leave_to_flush(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    } else if (request != nullptr) {
        check_ucx(UCS_PTR_STATUS(request), "posting a transfer");
    }
}

class UcpContext {
public:
    explicit UcpContext(Features features);
    UcpContext(const UcpContext&) = delete;
    UcpContext& operator=(const UcpContext&) = delete;
    ~UcpContext() { ucp_cleanup(context_); }

    ucp_context_h handle() const { return context_; }

private:
    ucp_context_h context_ = nullptr;
};

enum class Topic : uint8_t { data, upward, downward, signal, text };

// One UCP worker, and its endpoints to the same thread of the other ranks.
class Link {
public:
    Link(ucp_context_h context, Features features, uint32_t rank);
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link() { ucp_worker_destroy(worker_); }

    uint32_t rank() const { return rank_; }
    ucp_context_h context() const { return context_; }
    ucp_ep_h endpoint(uint32_t peer) const
    {
        return peer == rank_ ? loopback() : endpoints_.at(peer);
    }

    std::string address() const;
    void connect(uint32_t peer, const std::string& address);
    // One more endpoint to a connected peer, for the caller to close.
    ucp_ep_h connect_again(uint32_t peer) const;
    std::string transports_to(uint32_t peer) const;

    // For when there are more spinning threads than cores.
    void set_yielding(bool yielding) { yielding_ = yielding; }
    bool progress() const; // Whether anything happened.

    // With `Features::wakeup`, sleeps whenever there is nothing to do.
    void wait(ucs_status_ptr_t request, const char* call) const;
    // Leaves `requests` empty.
    void wait_all(std::vector<ucs_status_ptr_t>& requests, const char* call) const;
    void flush(uint32_t peer) const;
    void flush_all() const { wait(ucp_worker_flush_nbx(worker_, &plain), "a flush"); }
    void fence() const { check_ucx(ucp_worker_fence(worker_), "ucp_worker_fence"); }

    ucs_status_ptr_t send(uint32_t peer, Topic topic, const void* data, size_t size,
                          const ucp_request_param_t& parameters = plain) const;
    ucs_status_ptr_t send_acknowledged(uint32_t peer, Topic topic, const void* data, size_t size,
                                       const ucp_request_param_t& parameters) const;
    ucs_status_ptr_t receive(uint32_t peer, Topic topic, void* data, size_t size,
                             const ucp_request_param_t& parameters = plain) const;

    void signal(uint32_t peer) const;
    void await_signal(uint32_t peer) const;
    void barrier(uint32_t ranks) const;

    // Sends a text to one rank while it receives one from another.
    std::string trade(const std::string& text, uint32_t to, uint32_t from) const;

    static constexpr ucp_request_param_t plain{};
    // Open MPI sends with the flags of `nonblocking` for MPI_Isend, and of `blocking` for MPI_Send.
    static const ucp_request_param_t nonblocking;
    static const ucp_request_param_t blocking;

private:
    void sleep() const;
    ucp_ep_h loopback() const; // Made at its first use. It handles errors, as NIXL's does.

    ucp_context_h context_;
    uint32_t rank_;
    ucp_err_handling_mode_t error_mode_;
    ucp_worker_h worker_ = nullptr;
    std::array<ucp_ep_h, max_ranks> endpoints_{}; // The worker owns them.
    std::array<std::string, max_ranks> addresses_;
    mutable ucp_ep_h loopback_ = nullptr; // The worker owns this endpoint.
    int descriptor_ = -1;                 // The worker owns this event descriptor.
    bool yielding_ = false;
};

// A peer's buffer.
class RemoteBuffer {
public:
    // `packed` comes from the peer's Buffer::pack.
    RemoteBuffer(ucp_ep_h endpoint, const std::string& packed);
    RemoteBuffer(const RemoteBuffer&) = delete;
    RemoteBuffer& operator=(const RemoteBuffer&) = delete;
    ~RemoteBuffer() { ucp_rkey_destroy(key_); }

    uint64_t address() const { return address_; }
    ucp_rkey_h key() const { return key_; }

private:
    uint64_t address_ = 0;
    ucp_rkey_h key_ = nullptr;
};

} // namespace ipcx::bench
