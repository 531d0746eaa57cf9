// Memory that a peer cannot map is copied by its owner. This is a process's part in that, on both
// sides. No request is served on the channel's thread: mapping waits for the requester's, so two
// processes that help each other would block.
#pragma once

#include "cuda/free_gate.h"
#include "proxy/late_mapper.h"
#include "proxy/slots.h"
#include "proxy/threads.h"

namespace ipcx::proxy {

// Owns the threads and the slots, and has neither until they are needed. For any thread.
class Proxies {
public:
    explicit Proxies(const Process& process)
        : process_(process), slots_(process_), late_mapper_(process.importer, threads_)
    {
    }

    // For one endpoint.
    std::shared_ptr<copy::Proxy> make();

    // On the channel's thread, for an `open_proxy` with a valid token. If it fails, the requester
    // finds the link closed.
    void serve(const std::shared_ptr<channel::Connection>& requester,
               std::vector<Descriptor> descriptors) noexcept;

    LateMapper& late_mapper() { return late_mapper_; }
    cuda::FreeGate& gate() { return gate_; }

    // The driver has refused the program memory. Returns whether this has freed any.
    bool make_room() noexcept { return slots_.free_idle(Duration::zero()); }

    // Comes before the channel's goodbye, by which peers know that nothing is copied any more.
    void stop(Time deadline) noexcept;

private:
    const Process process_;
    cuda::FreeGate gate_;
    Slots slots_;
    LateMapper late_mapper_;
    Threads threads_; // Last, because they use the rest.
};

} // namespace ipcx::proxy
