#include "copy/worker_context.h"

#include "cuda/device.h"

namespace ipcx::copy {
namespace {

EngineSelector selector_for(Path path, int device)
{
    constexpr double usual_pcie = 20e9; // The completion times correct it.
    if (path == Path::pinned) {
        return EngineSelector::between_gpus(usual_pcie);
    }
    return path == Path::other_gpu
               ? EngineSelector::between_gpus(cuda::link_bandwidth(device).value_or(usual_pcie))
               : EngineSelector::within_gpu(cuda::devices()[device].copy_rate());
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
    const uint64_t limit = by_kernel && KernelEngine::needs_list(batch.size.copies)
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

EngineSelector& WorkerContext::selector(Path path)
{
    std::optional<EngineSelector>& selector = selectors_[static_cast<size_t>(path)];
    return selector ? *selector : selector.emplace(selector_for(path, context().device));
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
