#include "simcuda/control.h"

#include "simcuda/core/driver.h"
#include "simcuda/core/interception.h"

using namespace simcuda;

namespace {

void count_memory(const Region& region, Resources& live)
{
    switch (region.kind) {
    case MemoryKind::legacy:
    case MemoryKind::pool:
        live.device_bytes += region.size;
        break;
    case MemoryKind::legacy_import:
        live.ipc_handles += region.opens;
        break;
    case MemoryKind::vmm:
        ++live.vmm_mappings;
        break;
    case MemoryKind::pool_import:
        ++live.imported_pointers;
        break;
    case MemoryKind::module_variable:
        break;
    case MemoryKind::managed:
        live.managed_bytes += region.size;
        break;
    case MemoryKind::pinned:
    case MemoryKind::registered:
        live.pinned_bytes += region.size;
        break;
    }
}

void count_vmm(const Driver& state, Resources& live)
{
    live.vmm_reservations = state.reservations.size();
    for (const auto& [start, range] : state.reservations) {
        live.vmm_reserved_bytes += range->size();
    }
    std::set<const Block*> blocks;
    for (const auto& [handle, chunk] : state.chunks) {
        live.vmm_handles += chunk->references;
        blocks.insert(chunk->block.get());
    }
    for (const auto& [start, region] : state.memory.regions()) {
        if (region.chunk) {
            blocks.insert(region.block.get());
        }
    }
    for (const Block* block : blocks) {
        live.device_bytes += block->created_here() ? block->info().size : 0;
    }
}

Resources count_resources(const Driver& state)
{
    Resources live;
    for (const auto& [start, region] : state.memory.regions()) {
        count_memory(region, live);
    }
    count_vmm(state, live);
    for (const auto& [handle, pool] : state.pools.all()) {
        live.imported_pools += pool->is_imported() ? 1 : 0;
        live.created_pools += pool->is_imported() || pool->is_default ? 0 : 1;
    }
    for (const auto& [handle, context] : state.contexts) {
        live.active_contexts += context.active ? 1 : 0;
        live.primary_retains.at(reported_ordinal(context.device)) += context.retains;
    }
    live.streams = state.streams.size();
    live.events = state.events.size();
    live.modules = state.modules.size();
    return live;
}

} // namespace

bool simcuda_device_status(unsigned device, DeviceStatus* status)
{
    if (is_forked_child()) {
        return false;
    }
    const InsideDriver inside;
    Driver& state = driver();
    const std::lock_guard lock(state.mutex);
    try {
        initialise_driver();
    } catch (const Failure&) {
        return false;
    }
    const auto index = static_cast<int>(device);
    if (index < 0 || index >= state.settings.device_count) {
        return false;
    }
    *status = {{},
               state.settings.device_memory,
               state.machine->free_bytes(index),
               state.settings.with_nvlink[index],
               state.settings.has_mps,
               state.settings.shut_out[index],
               0,
               state.busy.at(device)};
    for (int peer = 0; peer < state.settings.device_count; ++peer) {
        status->peers |= state.settings.can_reach(index, peer) ? 1U << peer : 0;
    }
    uuid_text(state.settings.uuid(index)).copy(status->uuid.data(), status->uuid.size() - 1);
    return true;
}

void simcuda_inject_fault(const Fault* fault)
{
    const InsideDriver inside;
    interception().inject(*fault);
}

void simcuda_clear_faults()
{
    const InsideDriver inside;
    interception().clear_faults();
    const std::lock_guard lock(driver().mutex);
    driver().planned_failure = {};
}

void simcuda_fired_faults(FiredFaults* fired)
{
    const InsideDriver inside;
    *fired = interception().fired_faults();
}

void simcuda_fail_work(unsigned nth, CUresult result)
{
    const InsideDriver inside;
    const std::lock_guard lock(driver().mutex);
    driver().planned_failure = {nth, result};
}

void simcuda_pause_streams(bool paused)
{
    const InsideDriver inside;
    const std::lock_guard lock(driver().mutex);
    driver().paused = paused;
    driver().changed.notify_all();
}

uint64_t simcuda_call_count(const char* call)
{
    const InsideDriver inside;
    return interception().call_count(call);
}

uint64_t simcuda_add_hook(const char* call, Moment moment, Hook hook, void* argument)
{
    const InsideDriver inside;
    return interception().add_hook(call, moment, hook, argument);
}

void simcuda_remove_hook(uint64_t id)
{
    const InsideDriver inside;
    interception().remove_hook(id);
}

void simcuda_resources(Resources* resources)
{
    const InsideDriver inside;
    const std::lock_guard lock(driver().mutex);
    *resources = count_resources(driver());
}

bool simcuda_inside_driver()
{
    return InsideDriver::now();
}

void simcuda_remove_idle_machines()
{
    const InsideDriver inside;
    MachineFile::remove_idle();
}
