// One process's end of a test through real UCP.
#pragma once

#include "gtest/support/buffers.h"
#include "gtest/support/cuda_check.h"
#include "gtest/support/kernels.h"
#include "gtest/support/run_ranks.h"
#include "gtest/support/simulator.h"

#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

void PrintTo(ucs_status_t status, std::ostream* stream);

namespace ipcx::test {

using namespace std::chrono_literals;

// Throws.
void require_ucs(ucs_status_t status, const char* what);

// Of the UCX that is loaded, which buildlib/check-compatibility varies.
unsigned minor_of_ucx();

// In UCT's order.
std::vector<uct_component_h> all_components();
// Throws if UCX has none of that name.
uct_component_h component_named(std::string_view name);

struct NodeOptions {
    bool error_handling = false;
    bool sleeps = false; // Waits on the worker's descriptor, not by polling.
    ucs_thread_mode_t thread_mode = UCS_THREAD_MODE_SINGLE;
    uint64_t more_features = 0;
    const char* transports = nullptr; // The program's own list, given by ucp_config_modify.
};

// UCM waits 50 ms in each of its own patches, of which ucp_init makes more than a dozen. This
// spares a test that time. The next UcpContext restores the wait, so ipcx's patches take as long as
// for users.
void hurry_ucms_own_patches();

class UcpContext {
public:
    explicit UcpContext(const NodeOptions& options = {});
    UcpContext(const UcpContext&) = delete;
    UcpContext& operator=(const UcpContext&) = delete;
    ~UcpContext();

    ucp_context_h get() const { return context_; }

private:
    ucp_context_h context_ = nullptr;
};

class Worker {
public:
    explicit Worker(const UcpContext& context, const NodeOptions& options = {});
    Worker(const Worker&) = delete;
    Worker& operator=(const Worker&) = delete;
    ~Worker();

    ucp_worker_h get() const { return worker_; }
    Bytes address() const;

    ucp_ep_h connect(const Bytes& address);
    bool has_lane(ucp_ep_h ep, const std::string& transport) const;
    ucs_status_t close(ucp_ep_h ep, bool force = false);

    // What the endpoint's error handler has been told, or UCS_OK.
    ucs_status_t failure_of(ucp_ep_h ep) const;

    void progress() const;
    // Throws if the request takes more than 30 s.
    ucs_status_t wait(ucs_status_ptr_t request) const;
    ucs_status_t flush() const;
    ucs_status_t flush(ucp_ep_h ep) const;

private:
    NodeOptions options_;
    ucp_worker_h worker_ = nullptr;
    std::map<ucp_ep_h, ucs_status_t> failures_;
};

class Exposed;
struct PackedKey;

// A context, a worker, and an endpoint to every other rank.
class Node {
public:
    explicit Node(const Rank& rank, const NodeOptions& options = {});
    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;
    ~Node();

    ucp_ep_h ep(int to) const { return eps_.at(to); }
    ucp_ep_h ep() const { return ep(rank.other()); }
    const Bytes& address_of(int other) const { return addresses_.at(other); }

    // Progresses meanwhile.
    void barrier() const;

    // Each waits for the end of its operation; a put also flushes.
    ucs_status_t send(CUdeviceptr from, size_t size, int to = -1) const;
    ucs_status_t receive(CUdeviceptr to, size_t size, int from = -1) const;

    // Registers memory until `withdraw_offers`, or for as long as the node lives.
    PackedKey expose(CUdeviceptr address, size_t size) const;
    void withdraw_offers() const;

    const Rank& rank;
    UcpContext context;
    Worker worker;

private:
    mutable std::vector<std::unique_ptr<Exposed>> exposed_;
    std::vector<Bytes> addresses_;
    std::vector<ucp_ep_h> eps_;
};

struct PackedKey {
    CUdeviceptr address = 0;
    size_t size = 0;
    Bytes bytes;

    void send(const Rank& rank, int to) const;
    static PackedKey receive(const Rank& rank, int from);

    // ipcx's part of `bytes`.
    std::span<uint8_t> own_part();
};

// Registered memory, and its key.
class Exposed {
public:
    // Unless the type is given, UCX finds it out.
    Exposed(const UcpContext& context, CUdeviceptr address, size_t size,
            ucs_memory_type_t type = UCS_MEMORY_TYPE_UNKNOWN);
    Exposed(const Exposed&) = delete;
    Exposed& operator=(const Exposed&) = delete;
    ~Exposed();

    ucp_mem_h handle() const { return handle_; }
    PackedKey key() const;

private:
    ucp_context_h context_;
    ucp_mem_h handle_ = nullptr;
    CUdeviceptr address_;
    size_t size_;
};

// Has the node expose the memory, and sends the key.
void offer(const Node& node, CUdeviceptr address, size_t size, int to = -1);

// ipcx maps VMM chunks only once they have been used again. If the key is for such chunks, this has
// them mapped now, so that the first transfer through any key for them goes directly.
PackedKey map_in_advance(ucp_ep_h ep, PackedKey key);

// A peer's memory. Offsets count from the start of its key.
class Remote {
public:
    Remote(const Worker& worker, ucp_ep_h ep, const PackedKey& key);
    // Receives the key first.
    explicit Remote(const Node& node, int from = -1);
    Remote(const Remote&) = delete;
    Remote& operator=(const Remote&) = delete;
    ~Remote();

    ucp_rkey_h key() const { return key_; }
    CUdeviceptr address() const { return address_; }
    size_t size() const { return size_; }

    ucs_status_ptr_t post_put(CUdeviceptr from, size_t size, size_t offset = 0) const;
    ucs_status_ptr_t post_get(CUdeviceptr to, size_t size, size_t offset = 0) const;
    // As NIXL posts them: only a flush tells of their end.
    void put_and_forget(CUdeviceptr from, size_t size, size_t offset = 0) const;
    void get_and_forget(CUdeviceptr to, size_t size, size_t offset = 0) const;
    ucs_status_t put(CUdeviceptr from, size_t size, size_t offset = 0) const;
    ucs_status_t get(CUdeviceptr to, size_t size, size_t offset = 0) const;

private:
    const Worker& worker_;
    ucp_ep_h ep_;
    ucp_rkey_h key_ = nullptr;
    CUdeviceptr address_;
    size_t size_;
};

// Receives the key, and maps it in advance.
Remote mapped_remote(const Node& node);

inline constexpr ucp_request_param_t plain{};

inline void* as_pointer(CUdeviceptr address)
{
    return reinterpret_cast<void*>(address);
}

} // namespace ipcx::test
