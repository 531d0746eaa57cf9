// What ipcx keeps in each of the program's contexts: the kernel, and lanes that no worker has now.
// Releasing any of it waits for the program's running kernels, so it stays until UCX closes.
#pragma once

#include "copy/lane.h"

#include <map>
#include <mutex>

namespace ipcx::copy {

class ContextState {
public:
    explicit ContextState(const cuda::Context& context) : context_(context) {}

    [[nodiscard]] const cuda::Context& context() const { return context_; }

    // Null until `load_kernels` has succeeded.
    [[nodiscard]] const Kernels* kernels() const { return loaded_.load(std::memory_order_acquire); }

    // Tries once. Waits for running kernels, so only for moments when none can be waiting on us.
    void load_kernels();

    std::unique_ptr<Lane> take_spare(Route route);
    void keep(std::unique_ptr<Lane> lane);

private:
    const cuda::Context context_;
    std::atomic<bool> tried_{false};
    std::optional<Kernels> kernels_;
    std::atomic<const Kernels*> loaded_{nullptr};

    std::mutex mutex_;
    std::vector<std::unique_ptr<Lane>> spares_;
};

class Contexts {
public:
    Contexts(std::optional<Engine> forced, memory::Timelines& timelines)
        : forced_(forced), timelines_(timelines)
    {
    }

    [[nodiscard]] std::optional<Engine> forced_engine() const { return forced_; }

    std::shared_ptr<ContextState> state_of(const cuda::Context& context);
    std::unique_ptr<Lane> make_lane(ContextState& state, Route route);

    // See ContextState::load_kernels. The second also looks for active primary contexts.
    void load_into_current() noexcept;
    void load_into_all() noexcept;

private:
    void load_into(const std::optional<cuda::Context>& context);

    const std::optional<Engine> forced_;
    memory::Timelines& timelines_;
    std::mutex mutex_;
    std::map<uint64_t, std::shared_ptr<ContextState>> states_;
};

} // namespace ipcx::copy
