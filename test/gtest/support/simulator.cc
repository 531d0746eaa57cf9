#include "gtest/support/simulator.h"

#include <dlfcn.h>

#include <ostream>
#include <stdexcept>
#include <string>

#define CONTROL(name) (*find<decltype(name)>(#name))

namespace simcuda {

std::ostream& operator<<(std::ostream& stream, const Resources& resources)
{
    stream << "{ipc_handles " << resources.ipc_handles << ", vmm_reservations "
           << resources.vmm_reservations << ", vmm_reserved_bytes " << resources.vmm_reserved_bytes
           << ", vmm_mappings " << resources.vmm_mappings << ", vmm_handles "
           << resources.vmm_handles << ", created_pools " << resources.created_pools
           << ", imported_pools " << resources.imported_pools << ", imported_pointers "
           << resources.imported_pointers << ", streams " << resources.streams << ", events "
           << resources.events << ", modules " << resources.modules << ", pinned_bytes "
           << resources.pinned_bytes << ", device_bytes " << resources.device_bytes
           << ", managed_bytes " << resources.managed_bytes << ", active_contexts "
           << resources.active_contexts << ", primary_retains";
    for (const size_t retains : resources.primary_retains) {
        stream << ' ' << retains;
    }
    return stream << '}';
}

} // namespace simcuda

namespace ipcx::test {
namespace {

// Found at start-up, because operator new may be the one that asks.
const auto inside_driver_entry = reinterpret_cast<decltype(&simcuda_inside_driver)>(
    dlsym(RTLD_DEFAULT, "simcuda_inside_driver"));

template <typename Function>
Function* find(const char* name)
{
    void* entry = dlsym(RTLD_DEFAULT, name);
    if (entry == nullptr) {
        throw std::logic_error(std::string(name) + " needs simcuda");
    }
    return reinterpret_cast<Function*>(entry);
}

void run_action(const char* call, void* action)
{
    (*static_cast<simulator::ScopedHook::Action*>(action))(call);
}

} // namespace

bool on_simcuda()
{
    return dlsym(RTLD_DEFAULT, "simcuda_inside_driver") != nullptr;
}

namespace simulator {

void inject(const simcuda::Fault& fault)
{
    CONTROL(simcuda_inject_fault)(&fault);
}

void clear_faults()
{
    CONTROL(simcuda_clear_faults)();
}

simcuda::FiredFaults fired_faults()
{
    simcuda::FiredFaults fired;
    CONTROL(simcuda_fired_faults)(&fired);
    return fired;
}

void fail_work(unsigned nth, CUresult result)
{
    CONTROL(simcuda_fail_work)(nth, result);
}

uint64_t call_count(const char* call)
{
    return CONTROL(simcuda_call_count)(call);
}

uint64_t take_widest_grid()
{
    return CONTROL(simcuda_take_widest_grid)();
}

simcuda::Resources resources()
{
    simcuda::Resources live;
    CONTROL(simcuda_resources)(&live);
    return live;
}

void remove_idle_machines()
{
    CONTROL(simcuda_remove_idle_machines)();
}

bool inside_driver()
{
    return inside_driver_entry != nullptr && inside_driver_entry();
}

ScopedHook::ScopedHook(const char* call, simcuda::Moment moment, Action action)
    : action_(std::move(action)), id_(CONTROL(simcuda_add_hook)(call, moment, run_action, &action_))
{
}

ScopedHook::~ScopedHook()
{
    CONTROL(simcuda_remove_hook)(id_);
}

PausedStreams::PausedStreams()
{
    CONTROL(simcuda_pause_streams)(true);
}

PausedStreams::~PausedStreams()
{
    CONTROL(simcuda_pause_streams)(false);
}

} // namespace simulator
} // namespace ipcx::test
