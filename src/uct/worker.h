// The state that all of ipcx's ifaces on one UCT worker share.
#pragma once

#include "copy/op_queue.h"
#include "interpose/neighbours.h"
#include "runtime/runtime.h"

#include <map>

namespace ipcx::uct {

class Iface;

// Gives a worker's ifaces one queue, so that its transfers keep their order whichever lane they
// take. A Worker lives as long as any of those ifaces. Only the worker's thread may use it, unless
// a member says otherwise.
class Worker {
public:
    Worker(Runtime& runtime, uct_worker_h handle);
    Worker(const Worker&) = delete;
    Worker& operator=(const Worker&) = delete;
    ~Worker();

    // Returns the Worker for `handle`, and makes one if there is none. Any thread may call this.
    static std::shared_ptr<Worker> open(Runtime& runtime, uct_worker_h handle);

    // Takes note of another transport's iface, if ipcx has an iface on the same worker.
    static void meet(const interpose::NeighbourIface& neighbour);

    // Returns the copy::Endpoint::bit (see copy/op.h) that stands for the endpoints to `peer` in
    // the queue. A program often puts data and then a flag, a small value that announces the data.
    // All lanes to a peer get the same bit, so that the flag waits for the transfers on all of
    // those lanes. Any thread may call this.
    uint64_t endpoint_bit_of(const channel::Identity& peer);

    uct_worker* const handle;
    std::vector<Iface*> ifaces;
    // The bytes a second that cuda_copy promises UCP for its copies from host memory. This is zero
    // until cuda_copy's iface is open.
    double cuda_copy_from_host = 0;
    // The failure of a transfer that the next flush of an iface has to report.
    Status unflushed_failure = Status::ok;
    copy::OpQueue queue;

private:
    static std::shared_ptr<Worker> find(uct_worker_h handle);
    void on_failed_transfer(Status failure);

    // Answers the peers' requests on the control channel (see uct/address.h), and their requests to
    // the proxy, which copies this process's memory for peers that have not mapped it (see
    // proxy/proxies.h). UCT calls this function in each progress call of the worker. The function
    // returns how many requests to the proxy it has answered.
    unsigned serve_peers() noexcept;

    Runtime& runtime_;
    unsigned progress_calls_ = 0;
    uct_worker_cb_id_t serving_ = UCS_CALLBACKQ_ID_NULL;
    Mutex mutex_{LockRank::endpoints};
    std::map<channel::Identity, uint64_t> bits_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::uct
