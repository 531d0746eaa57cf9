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
        static std::atomic<bool> said{false};
        IPCX_LOG_AT(
            said.exchange(true) ? log::Level::diag : log::Level::warn,
            "the copy kernel cannot be loaded on GPU %d, so small transfers are slower: %s. "
            "Check that the GPU has free memory, and that the driver is no older than the "
            "CUDA Toolkit that built ipcx",
            context_.device, error.what());
    }
}

std::unique_ptr<CompletionStream> ContextState::take_stream(cuda::Stream::Kind kind)
{
    Lock lock(mutex_);
    const auto spare = std::ranges::find_if(spares_, [&](const auto& stream) {
        stream->poll();
        return stream->kind() == kind && stream->is_idle();
    });
    if (spare != spares_.end()) {
        std::unique_ptr<CompletionStream> stream = std::move(*spare);
        spares_.erase(spare);
        return stream;
    }
    lock.unlock();
    auto stream = std::make_unique<CompletionStream>(context_, kind);
    lock.lock();
    spares_.reserve(++streams_);
    return stream;
}

void ContextState::keep(std::unique_ptr<CompletionStream> stream) noexcept
{
    const Lock lock(mutex_);
    spares_.push_back(std::move(stream));
}

std::shared_ptr<ContextState> Contexts::state_of(const cuda::Context& context)
{
    Lock lock(mutex_);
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

std::optional<cuda::Context> Contexts::any()
{
    const Lock lock(mutex_);
    for (const auto& [id, state] : states_) {
        if (state->context().is_alive()) {
            return state->context();
        }
    }
    return std::nullopt;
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
    if (context) {
        state_of(*context)->load_kernels();
    }
}

} // namespace ipcx::copy
