#include "simcuda/core/driver.h"

#include "simcuda/core/interception.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdio>

namespace simcuda {
namespace {

enum class Phase { fresh, running, exited, forked };

std::atomic<Phase> phase = Phase::fresh;

void shut_down()
{
    Phase expected = Phase::running;
    if (phase.compare_exchange_strong(expected, Phase::exited)) {
        driver().machine->file().leave();
    }
}

void disable_in_child()
{
    if (phase.exchange(Phase::forked) != Phase::forked) {
        driver().machine->file().close_in_child();
    }
}

[[noreturn]] void refuse_to_start(const std::exception& cause, CUresult result)
{
    std::fprintf(stderr, "simcuda: %s\n", cause.what());
    throw Failure(result);
}

} // namespace

Driver& driver()
{
    static auto* const instance = new Driver;
    return *instance;
}

void initialise_driver()
{
    require(phase != Phase::exited, CUDA_ERROR_DEINITIALIZED);
    if (phase == Phase::running) {
        return;
    }
    Driver& state = driver();
    try {
        state.settings = Settings::from_environment();
        require(!state.settings.visible.empty(), CUDA_ERROR_NO_DEVICE);
        MachineFile::remove_idle();
        state.machine = std::make_unique<Machine>(state.settings);
    } catch (const std::invalid_argument& error) {
        refuse_to_start(error, CUDA_ERROR_INVALID_VALUE);
    } catch (const std::system_error& error) {
        refuse_to_start(error, CUDA_ERROR_OPERATING_SYSTEM);
    }
    for (auto [call, fault] : state.settings.faults) {
        fault.call = call.empty() ? nullptr : call.c_str();
        interception().inject(fault);
    }
    std::atexit(shut_down);
    pthread_atfork(nullptr, nullptr, disable_in_child);
    phase = Phase::running;
}

CUresult driver_status()
{
    switch (phase) {
    case Phase::running:
        return CUDA_SUCCESS;
    case Phase::exited:
        return CUDA_ERROR_DEINITIALIZED;
    default:
        return CUDA_ERROR_NOT_INITIALIZED;
    }
}

bool is_forked_child()
{
    return phase == Phase::forked;
}

int device_of(CUdevice ordinal)
{
    const std::vector<int>& visible = driver().settings.visible;
    require(static_cast<size_t>(ordinal) < visible.size(), CUDA_ERROR_INVALID_DEVICE);
    return visible[ordinal];
}

std::optional<CUdevice> ordinal_of(int device)
{
    const std::vector<int>& visible = driver().settings.visible;
    const auto found = std::ranges::find(visible, device);
    if (found == visible.end()) {
        return std::nullopt;
    }
    return static_cast<CUdevice>(found - visible.begin());
}

const AddressRange* reservation_at(CUdeviceptr address)
{
    const auto after = driver().reservations.upper_bound(address);
    if (after == driver().reservations.begin()) {
        return nullptr;
    }
    const AddressRange& range = *std::prev(after)->second;
    return address - range.start() < range.size() ? &range : nullptr;
}

void reject_stale_handle(const char* kind)
{
    std::fprintf(stderr, "simcuda: use of a %s that is destroyed; a real driver may crash here\n",
                 kind);
    throw Failure(CUDA_ERROR_INVALID_HANDLE);
}

} // namespace simcuda
