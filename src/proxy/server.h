// The owner's side: makes the copies that one requester asks for.
#pragma once

#include "cuda/free_gate.h"
#include "proxy/copier.h"
#include "proxy/link.h"
#include "proxy/message.h"

#include <map>

namespace ipcx::proxy {

// For its own thread, which may wait for the requester's control channel.
class Server {
public:
    Server(const Process& process, const Threads& threads, cuda::FreeGate& gate, Link& link);

    // Until the link closes. Throws after it has reported a failure, or if it cannot.
    void run();

private:
    // By the key's index and the GPU of the owner's memory.
    using Mapped = std::map<std::pair<uint8_t, int>, importer::RkeyHandle>;

    Reply serve(const Request& request);
    std::vector<copy::Iov> map_keys(const Request& request, Mapped& mapped, Reply& reply);
    void check(const Request& request) const;

    const Process& process_;
    cuda::FreeGate& gate_;
    Link& link_;
    Copier copier_;
};

} // namespace ipcx::proxy
