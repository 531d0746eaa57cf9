// The driver's state in this process. One mutex guards all of it; the machine's locks nest inside.
#pragma once

#include "simcuda/core/context.h"
#include "simcuda/core/failure.h"
#include "simcuda/core/inside_driver.h"
#include "simcuda/core/pool.h"
#include "simcuda/core/stream.h"

#include <utility>

namespace simcuda {

struct Kernel;

struct Event {
    Context* context;
    bool has_timing;
    std::vector<Marker> markers{};
};

struct Array {
    Context* context;
};

struct Module {
    Context* context;
    std::string ptx; // Empty for a binary image.
    std::map<std::string, CUdeviceptr> variables{};
    std::set<const Kernel*> loaded{};
};

struct Function {
    Context* context;
    CUmodule module;
    const Kernel* kernel;
};

// A VMM allocation. Its handle is valid while it has references, and its mappings keep it alive.
struct Chunk {
    CUmemGenericAllocationHandle handle = 0;
    std::shared_ptr<Block> block;
    size_t references = 0;
};

struct PlannedFailure {
    unsigned countdown = 0;
    CUresult result = CUDA_SUCCESS;
};

struct Driver {
    std::mutex mutex;
    std::condition_variable_any changed; // Work has ended, or a stall or pause has.

    Settings settings;
    std::unique_ptr<Machine> machine;
    uintptr_t last_handle = 0x1000;

    std::map<CUcontext, Context> contexts;
    std::array<Context*, max_devices> primary_contexts{};
    uint64_t last_context_id = 0;

    AddressSpace addresses;
    MemoryMap memory;
    std::map<CUdeviceptr, std::unique_ptr<AddressRange>> reservations;
    std::map<CUmemGenericAllocationHandle, std::shared_ptr<Chunk>> chunks;
    PoolTable pools;
    std::array<CUmemoryPool, max_devices> chosen_pools{};

    std::map<CUstream, std::shared_ptr<Stream>> streams;
    std::set<Stream*> busy_streams;
    std::map<CUevent, Event> events;
    std::map<void*, Array> arrays; // Mipmapped ones too.
    std::map<CUmodule, Module> modules;
    std::map<CUfunction, Function> functions;
    std::set<CUgraph> graphs;
    DeviceSet without_free_sm;
    std::array<unsigned, max_devices> running_kernels{};
    std::array<decltype(DeviceStatus::busy), max_devices> busy{}; // As in DeviceStatus.
    size_t stalls = 0;
    std::map<const Context*, std::vector<Marker>> before_lazy_load; // All later work follows it.
    bool paused = false;
    PlannedFailure planned_failure;
};

// Never destroyed, because stream threads and other libraries' destructors outlive main.
Driver& driver();

void initialise_driver();
// Success between cuInit and exit; otherwise what every call answers.
CUresult driver_status();
// In the child of a process that had initialised, where any lock may be held for ever.
bool is_forked_child();

int device_of(CUdevice ordinal);
std::optional<CUdevice> ordinal_of(int device);
// Memory on a hidden device is reported as on the first visible one.
inline CUdevice reported_ordinal(int device)
{
    return ordinal_of(device).value_or(0);
}

// The reservation that holds an address, or null.
const AddressRange* reservation_at(CUdeviceptr address);

// Handles are never reused, so a stale one is always recognised.
template <typename Handle>
Handle new_handle()
{
    driver().last_handle += sizeof(void*);
    return reinterpret_cast<Handle>(driver().last_handle);
}

// The real driver follows such a handle into freed memory, so this one also says so on stderr.
[[noreturn]] void reject_stale_handle(const char* kind);

template <typename Table>
auto& find_handle(Table& table, typename Table::key_type handle, const char* kind)
{
    require(handle != nullptr, CUDA_ERROR_INVALID_HANDLE);
    const auto found = table.find(handle);
    if (found == table.end()) {
        reject_stale_handle(kind);
    }
    return found->second;
}

} // namespace simcuda
