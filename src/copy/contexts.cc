#include "copy/contexts.h"

#include "cuda/device.h"
#include "util/log.h"

#include <algorithm>

namespace ipcx::copy {

void ContextState::load_kernels()
{
    if (tried_.load(std::memory_order_relaxed) || tried_.exchange(true)) {
        return;
    }
    try {
        const cuda::ContextScope scope(context_);
        loaded_ = &kernels_.emplace(context_);
    } catch (const Error& error) {
        IPCX_LOG(diag, "the copy kernel cannot be loaded on GPU %d, so the driver copies: %s",
                 context_.device, error.what());
    }
}

std::unique_ptr<Lane> ContextState::take_spare(Route route)
{
    const std::lock_guard lock(mutex_);
    const auto spare = std::ranges::find_if(spares_, [&](const std::unique_ptr<Lane>& lane) {
        return lane->route() == route && lane->is_empty() && !lane->is_broken();
    });
    if (spare == spares_.end()) {
        return nullptr;
    }
    std::unique_ptr<Lane> lane = std::move(*spare);
    spares_.erase(spare);
    return lane;
}

void ContextState::keep(std::unique_ptr<Lane> lane)
{
    const std::lock_guard lock(mutex_);
    spares_.push_back(std::move(lane));
}

std::shared_ptr<ContextState> Contexts::state_of(const cuda::Context& context)
{
    std::unique_lock lock(mutex_);
    if (const auto known = states_.find(context.id); known != states_.end()) {
        return known->second;
    }
    // A new context often replaces one that was destroyed. Its state goes outside the lock.
    const auto before = states_;
    std::erase_if(states_, [](const auto& entry) { return !entry.second->context().is_alive(); });
    auto state = states_.emplace(context.id, std::make_shared<ContextState>(context)).first->second;
    lock.unlock();
    return state;
}

std::unique_ptr<Lane> Contexts::make_lane(ContextState& state, Route route)
{
    std::unique_ptr<Lane> spare = state.take_spare(route);
    return spare ? std::move(spare)
                 : std::make_unique<Lane>(state.context(), route, state.kernels(), forced_,
                                          timelines_);
}

void Contexts::load_into_current() noexcept
{
    try {
        load_into(cuda::Context::current());
    } catch (...) {
        IPCX_LOG(debug, "the copy kernel is not loaded: %s", current_error().what());
    }
}

void Contexts::load_into_all() noexcept
{
    load_into_current();
    try {
        for (int device = 0; device < std::ssize(cuda::devices()); ++device) {
            load_into(cuda::Context::active_primary(device));
        }
    } catch (...) {
        IPCX_LOG(debug, "the copy kernel is not loaded: %s", current_error().what());
    }
}

void Contexts::load_into(const std::optional<cuda::Context>& context)
{
    if (context && forced_.value_or(Engine::kernel) == Engine::kernel) {
        state_of(*context)->load_kernels();
    }
}

} // namespace ipcx::copy
