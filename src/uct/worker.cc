#include "uct/worker.h"

#include "interpose/eager.h"
#include "uct/completion.h"
#include "uct/iface.h"

namespace ipcx::uct {
namespace {

// Polling the control channel is a system call, which costs as much as several idle progress calls.
constexpr unsigned progress_calls_per_poll = 128;

Mutex workers_mutex{LockRank::workers};

std::map<uct_worker_h, std::weak_ptr<Worker>>& all_workers() IPCX_REQUIRES(workers_mutex)
{
    static auto& all =
        *new std::map<uct_worker_h, std::weak_ptr<Worker>>; // Threads may outlive exit.
    return all;
}

double bandwidth_from_host(uct_iface_h cuda_copy)
{
    using Perf = layout::PerfAttr;
    double highest = 0;
    for (const ucs_memory_type_t target : {UCS_MEMORY_TYPE_CUDA, UCS_MEMORY_TYPE_CUDA_MANAGED}) {
        Perf perf{};
        perf.field_mask = Perf::has_operation | Perf::has_local_memory_type |
                          Perf::has_remote_memory_type | Perf::wants_bandwidth;
        perf.operation = Perf::get_zcopy;
        perf.local_memory_type = target;
        perf.remote_memory_type = UCS_MEMORY_TYPE_HOST;
        if (ucx.uct_iface_estimate_perf(cuda_copy, &perf) == UCS_OK) {
            highest = std::max(highest, perf.bandwidth.dedicated + perf.bandwidth.shared);
        }
    }
    return highest;
}

} // namespace

Worker::Worker(Runtime& runtime, uct_worker_h handle)
    : handle(handle), queue(runtime.contexts, &runtime.progress_thread,
                            {runtime.forced_engine, runtime.timeout, complete,
                             [this](Status failure) { on_failed_transfer(failure); },
                             [&runtime](const channel::Identity& owner) {
                                 return runtime.proxies.requester_for(owner);
                             },
                             [&runtime](importer::UnpackedRkey& rkey, Span remote) {
                                 return runtime.dispatcher.importer.key_for_transfer(rkey, remote);
                             }}),
      runtime_(runtime)
{
    // No kernel can be waiting for a worker that does not exist yet.
    if (runtime.uses_kernel()) {
        runtime.contexts.load_into_all();
    }
    // UCP calls an iface's own progress only once this worker has used it for a transfer.
    ucx.uct_worker_progress_register_safe(
        handle, [](void* self) { return static_cast<Worker*>(self)->serve_peers(); }, this, 0,
        &serving_);
}

Worker::~Worker()
{
    ucx.uct_worker_progress_unregister_safe(handle, &serving_);
    const Lock lock(workers_mutex);
    all_workers().erase(handle);
}

std::shared_ptr<Worker> Worker::open(Runtime& runtime, uct_worker_h handle)
{
    std::shared_ptr<Worker> worker = find(handle);
    if (!worker) {
        worker = std::make_shared<Worker>(runtime, handle);
        const Lock lock(workers_mutex);
        all_workers()[handle] = worker;
    }
    return worker;
}

std::shared_ptr<Worker> Worker::find(uct_worker_h handle)
{
    const Lock lock(workers_mutex);
    const auto known = all_workers().find(handle);
    return known != all_workers().end() ? known->second.lock() : nullptr;
}

void Worker::meet(const interpose::NeighbourIface& neighbour)
{
    const std::shared_ptr<Worker> worker = find(neighbour.worker);
    if (!worker) {
        return;
    }
    if (neighbour.is_cuda_copy) {
        interpose::serve_eager_copies(neighbour.iface);
        worker->cuda_copy_from_host = bandwidth_from_host(neighbour.iface);
    }
    for (Iface* const each : worker->ifaces) {
        if (is_for_host_memory(each->device())) {
            each->host_lane().meet(neighbour.iface, neighbour.device, neighbour.is_cuda_copy);
        }
    }
}

uint64_t Worker::endpoint_bit_of(const channel::Identity& peer)
{
    constexpr size_t most_peers = 4096; // Those of a server come and go.
    const Lock lock(mutex_);
    if (bits_.size() == most_peers && !bits_.contains(peer)) {
        return uint64_t{1} << peer[0] % 64;
    }
    return bits_.try_emplace(peer, uint64_t{1} << bits_.size() % 64).first->second;
}

unsigned Worker::serve_peers() noexcept
{
    if (++progress_calls_ % progress_calls_per_poll == 0) {
        runtime_.dispatcher.channel.poll();
    }
    return runtime_.proxies.servers().advance(proxy::Server::Effort::all);
}

void Worker::on_failed_transfer(Status failure)
{
    // Programs that outlive their peers go on flushing the worker.
    if (failure != Status::peer_gone) {
        unflushed_failure = failure;
    }
    for (Iface* const iface : ifaces) {
        iface->notice_failure();
    }
}

} // namespace ipcx::uct
