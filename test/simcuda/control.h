// What a test can ask of simcuda. A real driver exports none of this, so look it up with dlsym.
//
// Everything here concerns the calling process and is safe from any thread. A call is named with or
// without its version suffix ("cuMemFree" is "cuMemFree_v2"), and null stands for every call.
// cuGetErrorName and cuGetErrorString are never counted, hooked or failed.
#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace simcuda {

inline constexpr int max_devices = 16;

// A call that is hit returns `result` and has no effect.
struct Fault {
    const char* call = nullptr;
    CUresult result = CUDA_ERROR_UNKNOWN;
    unsigned nth = 1;         // Counts matching calls from now; 1 is the next.
    bool always = false;      // Every matching call after the nth fails too.
    bool this_thread = false; // Only the injecting thread's calls match.
};

struct FiredFaults {
    unsigned count = 0;
    const char* last_call = ""; // Without its version suffix; valid for ever.
};

enum class Moment { before, after };

// Runs on the calling thread with no lock held. Driver calls that it makes run no hook.
using Hook = void (*)(const char* call, void* argument);

struct Resources {
    size_t ipc_handles = 0; // Opens not yet closed, counting repeated ones.
    size_t vmm_reservations = 0;
    size_t vmm_reserved_bytes = 0;
    size_t vmm_mappings = 0;
    size_t vmm_handles = 0; // References not yet released.
    size_t created_pools = 0;
    size_t imported_pools = 0;
    size_t imported_pointers = 0;
    size_t streams = 0;
    size_t events = 0;
    size_t modules = 0;
    size_t pinned_bytes = 0; // Allocated and registered.
    size_t device_bytes = 0; // From cuMemAlloc, cuMemCreate and pools; imports do not count.
    size_t managed_bytes = 0;
    size_t active_contexts = 0;
    std::array<size_t, max_devices> primary_retains{}; // By ordinal.

    bool operator==(const Resources&) const = default;
};

struct BusyTime {
    int64_t since = 0; // In µs since 1970.
    int64_t until = 0;
};

// What NVML tells of a device, whether or not the process sees it.
struct DeviceStatus {
    std::array<char, 41> uuid{}; // As in CUDA_VISIBLE_DEVICES.
    size_t total_bytes = 0;
    size_t free_bytes = 0;
    bool has_nvlink = false;
    bool has_mps = false;
    bool is_shut_out = false;
    uint32_t peers = 0;             // A bit for each device that it reaches.
    std::array<BusyTime, 2> busy{}; // Of this process's last long kernels, and of its running ones.
};

} // namespace simcuda

extern "C" {

// False if the machine has no such device.
bool simcuda_device_status(unsigned device, simcuda::DeviceStatus* status);

// Faults add up. Clearing them also forgets those that have fired.
void simcuda_inject_fault(const simcuda::Fault* fault);
void simcuda_clear_faults();
void simcuda_fired_faults(simcuda::FiredFaults* fired);

// The nth copy or kernel submitted from now is accepted, but when its turn comes it moves nothing
// and leaves `result` as its context's sticky error.
void simcuda_fail_work(unsigned nth, CUresult result);

// While paused, streams accept work and begin none, and calls that wait for work block.
void simcuda_pause_streams(bool paused);

uint64_t simcuda_call_count(const char* call);

// The threads of the largest grid that has been launched since the last call.
uint64_t simcuda_take_widest_grid();

// Removing a hook waits until no thread is running it.
uint64_t simcuda_add_hook(const char* call, simcuda::Moment moment, simcuda::Hook hook,
                          void* argument);
void simcuda_remove_hook(uint64_t id);

void simcuda_resources(simcuda::Resources* resources);

// Lets a replaced operator new spare the simulator's own allocations. Allocates nothing.
bool simcuda_inside_driver();

// Deletes what killed processes have left of this user's machines. Needs no cuInit.
void simcuda_remove_idle_machines();
}
