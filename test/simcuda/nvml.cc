// libnvidia-ml: the calls that UCX and ipcx make. The GPUs have PCIe 4.0 x16, with SIMCUDA_LINKS
// also an H100's NVLinks, and no fabric.
#include "simcuda/control.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <span>
#include <string_view>

namespace {

using simcuda::DeviceStatus;

enum NvmlResult { success = 0, invalid_argument = 2, not_supported = 3, not_found = 6 };

// The device's index plus one.
using Handle = uintptr_t;

struct Memory {
    uint64_t total, free, used;
};

struct FieldValue {
    unsigned field, scope;
    int64_t timestamp, latency;
    int type, result;
    uint64_t value;
};

struct FabricInfo {
    std::array<uint8_t, 16> cluster;
    int result;
    unsigned clique;
    uint8_t state; // Zero means that the GPU supports no fabric.
};

struct ProcessSample {
    unsigned pid;
    uint64_t microseconds;
    unsigned sm_percent, memory_percent, encoder_percent, decoder_percent;
};

std::optional<DeviceStatus> status_of(Handle device)
{
    DeviceStatus status;
    return simcuda_device_status(device - 1, &status) ? std::optional(status) : std::nullopt;
}

template <typename Value>
int answer(Handle device, Value* place, Value value)
{
    *place = value;
    return status_of(device) ? success : invalid_argument;
}

} // namespace

extern "C" {

int nvmlInit_v2()
{
    return success;
}

int nvmlShutdown()
{
    return success;
}

const char* nvmlErrorString(int result)
{
    return result == success ? "Success" : "Not Supported";
}

int nvmlDeviceGetCount_v2(unsigned* count)
{
    *count = 0;
    while (status_of(*count + 1)) {
        ++*count;
    }
    return success;
}

int nvmlDeviceGetHandleByIndex(unsigned index, Handle* device)
{
    return answer(index + 1, device, Handle{index} + 1);
}

int nvmlDeviceGetHandleByUUID(const char* uuid, Handle* device)
{
    for (*device = 1; const auto status = status_of(*device); ++*device) {
        if (std::string_view(status->uuid.data()) == uuid && !status->is_shut_out) {
            return success;
        }
    }
    return not_found;
}

int nvmlDeviceGetMemoryInfo(Handle device, Memory* memory)
{
    const DeviceStatus status = status_of(device).value_or(DeviceStatus());
    return answer(device, memory,
                  {status.total_bytes, status.free_bytes, status.total_bytes - status.free_bytes});
}

int nvmlDeviceGetMaxPcieLinkGeneration(Handle device, unsigned* generation)
{
    return answer(device, generation, 4U);
}

int nvmlDeviceGetMaxPcieLinkWidth(Handle device, unsigned* lanes)
{
    return answer(device, lanes, 16U);
}

int nvmlDeviceGetFieldValues(Handle device, int count, FieldValue* values)
{
    constexpr unsigned link_megabytes_per_second = 90;
    constexpr unsigned link_count = 91;
    constexpr int unsigned_int = 1;
    const std::optional<DeviceStatus> status = status_of(device);
    if (!status) {
        return invalid_argument;
    }
    for (FieldValue& value : std::span(values, count)) {
        const bool is_known = value.field == link_count || value.field == link_megabytes_per_second;
        value.type = unsigned_int;
        value.result = is_known && status->has_nvlink ? success : not_supported;
        value.value = value.field == link_count ? 18 : 26562;
    }
    return success;
}

int nvmlDeviceGetP2PStatus(Handle device, Handle peer, int capability, int* obstacle)
{
    constexpr int by_nvlink = 2;
    constexpr int access_not_supported = 5;
    const DeviceStatus own = status_of(device).value_or(DeviceStatus());
    const DeviceStatus other = status_of(peer).value_or(DeviceStatus());
    const bool has_access = peer != 0 && (own.peers >> (peer - 1) & 1U) != 0 &&
                            (capability != by_nvlink || (own.has_nvlink && other.has_nvlink));
    return answer(device, obstacle, has_access ? 0 : access_not_supported);
}

// UCX asks only whether this succeeds.
int nvmlDeviceGetNvLinkRemotePciInfo(Handle device, unsigned /*link*/, void* /*pci*/)
{
    return status_of(device).value_or(DeviceStatus()).has_nvlink ? success : not_supported;
}

// Gives the latest sample, of this process alone. Like the real one, it misses a kernel that has
// begun since, and shows one that has ended since.
int nvmlDeviceGetProcessUtilization(Handle device, ProcessSample* samples, unsigned* count,
                                    uint64_t last_seen)
{
    constexpr int64_t period = 200'000;
    const std::optional<DeviceStatus> status = status_of(device);
    const int64_t now =
        std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
    const int64_t end = now / period * period;
    if (!status || *count == 0) {
        return invalid_argument;
    }
    if (static_cast<uint64_t>(end) <= last_seen) {
        return not_found;
    }
    int64_t busy = 0;
    for (const auto [since, until] : status->busy) {
        busy += std::max<int64_t>(std::min(until, end) - std::max(since, end - period), 0);
    }
    *samples = {static_cast<unsigned>(status->has_mps ? getppid() : getpid()),
                static_cast<uint64_t>(end),
                static_cast<unsigned>(100 * busy / period),
                0,
                0,
                0};
    *count = 1;
    return success;
}

// UCX 1.19 binds these two under these names.
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* device)
{
    return nvmlDeviceGetHandleByIndex(index, device);
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle device, unsigned link, void* pci)
{
    return nvmlDeviceGetNvLinkRemotePciInfo(device, link, pci);
}

// UCX 1.19 logs an error if this call fails.
int nvmlDeviceGetGpuFabricInfo(Handle device, FabricInfo* info)
{
    return answer(device, info, FabricInfo{});
}

#define NOT_SIMULATED(name)                                                                        \
    int name()                                                                                     \
    {                                                                                              \
        return not_supported;                                                                      \
    }

NOT_SIMULATED(nvmlDeviceGetPciInfo_v3)
NOT_SIMULATED(nvmlDeviceGetGpuFabricInfoV)
}
