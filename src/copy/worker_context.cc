#include "copy/worker_context.h"

#include "cuda/device.h"

#include <bit>

namespace ipcx::copy {
namespace {

EngineSelector selector_for(Route route, int device)
{
    constexpr cuda::Link usual_pcie{20e9}; // The completion times correct it.
    constexpr cuda::Link nvlink_to_host{350e9, true};
    const cuda::Device& gpu = cuda::devices()[device];
    if (route.is_within_gpu()) {
        return EngineSelector::within_gpu(gpu.copy_rate());
    }
    if (route.link == host_link) {
        return EngineSelector::over(gpu.has_nvlink_to_host ? nvlink_to_host : usual_pcie);
    }
    return EngineSelector::over(cuda::link_between(device, route.link).value_or(usual_pcie));
}

} // namespace

BusyStream::BusyStream(std::shared_ptr<ContextState> owner, cuda::Stream::Kind kind)
    : BorrowedStream(std::move(owner), kind)
{
    batches.make_room(max_unfinished);
}

bool BusyStream::can_take(Engine engine, const Batch& batch) const
{
    const bool by_kernel = engine == Engine::kernel;
    const uint64_t limit =
        by_kernel && KernelEngine::may_need_list(batch.size, !batch.route.is_within_gpu())
            ? KernelEngine::list_count
            : max_unfinished;
    return !withdrawal && std::max(stream->unfinished(), batches.size()) < limit &&
           (carries_kernels() ? by_kernel : !by_kernel || batches.empty());
}

BatchSize BusyStream::outstanding() const
{
    BatchSize size;
    for (uint64_t index = batches.head(); index != batches.tail(); ++index) {
        size += batches[index].size;
    }
    return size;
}

WorkerContext::WorkerContext(std::shared_ptr<ContextState> state) : state_(std::move(state))
{
    made_.reserve(slots_.size());
}

EngineSelector& WorkerContext::selector(Route route)
{
    std::optional<EngineSelector>& selector = route.path == Path::small ? small_selector_
                                              : route.path == Path::bulk
                                                  ? bulk_selector_
                                                  : link_selectors_[route.link];
    return selector ? *selector : selector.emplace(selector_for(route, context().device));
}

uint32_t WorkerContext::link_blocks_for(const Batch& batch)
{
    uint32_t blocks = 0;
    for (uint32_t links = batch.route.is_within_gpu() ? 0 : batch.links; links != 0;
         links &= links - 1) {
        const Route route{batch.route.path, static_cast<uint8_t>(std::countr_zero(links))};
        blocks = std::max(blocks, selector(route).link_blocks());
    }
    return blocks;
}

BusyStream* WorkerContext::stream_for(Engine engine, Route route) noexcept
{
    if (engine != Engine::kernel) {
        BusyStream* const own =
            at(engine == Engine::bounce ? size_t{side} : first_link + route.link);
        return own != nullptr ? own : made_.empty() ? at(last_resort) : made_.front();
    }
    if (route.path != Path::bulk) {
        return at(route.path == Path::small    ? small
                  : route.path == Path::pinned ? pinned
                                               : other_gpu);
    }
    // On one stream, the GPU idles for some microseconds between two large copies. Two fill each
    // other's gaps.
    BusyStream* const first = at(bulk);
    BusyStream* const second =
        first != nullptr && !first->batches.empty() ? at(second_bulk) : nullptr;
    return second != nullptr && second->batches.size() < first->batches.size() ? second : first;
}

double WorkerContext::blocked_for(Time now)
{
    double longest = 0;
    for (BusyStream* const stream : made_) {
        stream->stream->poll();
        if (stream->is_blocked()) {
            longest = std::max(longest, seconds(now - stream->blocked_since));
        }
    }
    return longest;
}

// Both priorities are above the program's usual ones, so that a batch that has begun also ends,
// whatever the program launches meanwhile.
BusyStream* WorkerContext::at(size_t slot) noexcept
{
    using Kind = cuda::Stream::Kind;
    return slots_[slot].get([&] {
        const Kind kind = slot == last_resort                   ? Kind::context_default
                          : slot == bulk || slot == second_bulk ? Kind::high_priority
                                                                : Kind::highest_priority;
        auto stream = std::make_unique<BusyStream>(state_, kind);
        made_.push_back(stream.get());
        return stream;
    });
}

} // namespace ipcx::copy
