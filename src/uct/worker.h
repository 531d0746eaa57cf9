// What the ifaces of one worker share: a queue, so that its transfers keep their order whichever
// lane they take.
#pragma once

#include "copy/op_queue.h"
#include "uct/runtime.h"

#include <map>

namespace ipcx::uct {

class Iface;

// Lives as long as any of its ifaces. For the worker's thread, unless a member says otherwise.
class Worker {
public:
    Worker(Runtime& runtime, uct_worker_h handle);
    Worker(const Worker&) = delete;
    Worker& operator=(const Worker&) = delete;
    ~Worker();

    // For any thread. The first makes one if need be; the second gives null then.
    static std::shared_ptr<Worker> open(Runtime& runtime, uct_worker_h handle);
    static std::shared_ptr<Worker> find(uct_worker_h handle);

    // The same for all lanes to a peer, so that a flag follows them all. For any thread.
    uint64_t endpoint_bit_of(const channel::Identity& peer);

    uct_worker* const handle;
    std::vector<Iface*> ifaces;
    // What cuda_copy tells UCP of its copies from host memory, in bytes a second, once it is open.
    double cuda_copy_from_host = 0;
    Status unflushed_failure = Status::ok;
    copy::OpQueue queue;

private:
    void on_failed_transfer(Status failure);

    uct_worker_cb_id_t serving_ = UCS_CALLBACKQ_ID_NULL;
    Mutex mutex_{LockRank::endpoints};
    std::map<channel::Identity, uint64_t> bits_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::uct
