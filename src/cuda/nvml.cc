#include "cuda/nvml.h"

#include "util/log.h"
#include "util/status.h"

#include <dlfcn.h>
#include <sys/stat.h>

#include <algorithm>
#include <string>
#include <vector>

namespace ipcx::cuda::nvml {
namespace {

using namespace std::chrono_literals;

// nvml.h is not part of every toolkit, so the little that is needed of it stands here.
using Handle = void*;
constexpr int not_found = 6;
constexpr double payload_share = 0.8; // Of a link's raw speed.
constexpr unsigned nvlink_megabytes_per_second = 90;
constexpr unsigned nvlink_count = 91;

struct Memory {
    uint64_t total, free, used;
};

struct FieldValue {
    unsigned field, scope;
    int64_t timestamp, latency;
    int type, result;
    unsigned value, rest_of_value;
};

struct ProcessSample {
    unsigned pid;
    uint64_t microseconds; // When the sample ended.
    unsigned sm_percent, memory_percent, encoder_percent, decoder_percent;
};

void* load()
{
    // Never closed, like the driver.
    void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
    void* const init = library == nullptr ? nullptr : dlsym(library, "nvmlInit_v2");
    return init != nullptr && reinterpret_cast<int (*)()>(init)() == 0 ? library : nullptr;
}

template <typename... Arguments>
int try_call(const char* name, Arguments... arguments)
{
    static void* const library = load();
    void* const function = library == nullptr ? nullptr : dlsym(library, name);
    return function == nullptr ? -1
                               : reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

void require(const char* name, int result)
{
    if (result != 0) {
        throw Error(Status::driver_error, "%s is missing or has failed (%d)", name, result);
    }
}

template <typename... Arguments>
void call(const char* name, Arguments... arguments)
{
    require(name, try_call(name, arguments...));
}

// Null if NVML does not know the GPU, as when a cgroup shuts it out.
Handle find(const Uuid& gpu)
{
    constexpr std::string_view digits = "0123456789abcdef";
    std::string name = "GPU";
    for (size_t i = 0; i < gpu.size(); ++i) {
        name += i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "";
        name += {digits[gpu[i] / 16], digits[gpu[i] % 16]};
    }
    Handle device = nullptr;
    return try_call("nvmlDeviceGetHandleByUUID", name.c_str(), &device) == 0 ? device : nullptr;
}

Handle device_of(const Uuid& gpu)
{
    const Handle device = find(gpu);
    require("nvmlDeviceGetHandleByUUID", device != nullptr ? 0 : not_found);
    return device;
}

// NVML gives the pids of the host, so in a container any of them may be ours.
bool may_be_own(unsigned pid)
{
    constexpr ino_t first_pid_namespace = 0xeffffffc;
    struct stat own {};
    return static_cast<pid_t>(pid) == getpid() || stat("/proc/self/ns/pid", &own) != 0 ||
           own.st_ino != first_pid_namespace;
}

double pcie_bandwidth(Handle device)
{
    unsigned generation = 0;
    unsigned lanes = 0;
    call("nvmlDeviceGetMaxPcieLinkGeneration", device, &generation);
    call("nvmlDeviceGetMaxPcieLinkWidth", device, &lanes);
    // A lane of the third generation carries a gigabyte a second, and each generation doubles that.
    return payload_share * std::max(lanes, 1U) * 1e9 / 8 * (1U << std::min(generation, 16U));
}

enum class PeerAccess { reading = 0, by_nvlink = 2 };

// Gives false where NVML does not say.
bool lacks(PeerAccess access, Handle device, Handle peer)
{
    int obstacle = 0;
    return peer == nullptr ||
           (try_call("nvmlDeviceGetP2PStatus", device, peer, access, &obstacle) == 0 &&
            obstacle != 0);
}

} // namespace

unsigned gpu_count()
{
    unsigned count = 0;
    call("nvmlDeviceGetCount_v2", &count);
    return count;
}

uint64_t free_memory(const Uuid& gpu)
{
    Memory memory{};
    call("nvmlDeviceGetMemoryInfo", device_of(gpu), &memory);
    return memory.free;
}

Link link_between(const Uuid& gpu, const std::optional<Uuid>& peer)
{
    const Handle device = device_of(gpu);
    // VMM chunks that lie on the host name no GPU, or the one that has mapped them.
    const bool is_to_host = peer == Uuid{} || peer == gpu;
    const bool is_to_gpu = peer && !is_to_host;
    if (is_to_gpu && lacks(PeerAccess::reading, device, find(*peer))) {
        return {.bytes_per_second = pcie_bandwidth(device), .is_open = false};
    }
    if (is_to_host || (is_to_gpu && lacks(PeerAccess::by_nvlink, device, find(*peer)))) {
        return {pcie_bandwidth(device)};
    }
    std::array<FieldValue, 2> fields{};
    fields[0].field = nvlink_count;
    fields[1].field = nvlink_megabytes_per_second;
    if (try_call("nvmlDeviceGetFieldValues", device, 2, fields.data()) == 0 &&
        std::ranges::all_of(fields, [](const FieldValue& field) {
            return field.result == 0 && field.value != 0;
        })) {
        return {payload_share * fields[0].value * fields[1].value * 1e6, true};
    }
    return {pcie_bandwidth(device)};
}

Activity activity_since(const Device& gpu, WallTime since)
{
    // A kernel that runs for this long of a sample's 200 ms shows as more than the idle share.
    constexpr auto least_overlap = 40ms;
    constexpr unsigned idle_percent = 5;
    constexpr auto longest_sample = 1100ms;
    constexpr const char* name = "nvmlDeviceGetProcessUtilization";

    const auto microseconds = [](WallTime time) -> uint64_t {
        return std::chrono::duration_cast<std::chrono::microseconds>(time.time_since_epoch())
            .count();
    };
    std::vector<ProcessSample> samples(1024);
    auto count = static_cast<unsigned>(samples.size());
    const int result =
        try_call(name, device_of(gpu.uuid), samples.data(), &count, microseconds(since));
    require(name, result == not_found ? 0 : result);
    samples.resize(result == not_found ? 0 : count);

    // A GPU on which nothing runs may give no sample at all.
    bool is_sampled = WallTime::clock::now() >= since + longest_sample;
    for (const ProcessSample& sample : samples) {
        if (sample.sm_percent > idle_percent && (gpu.may_use_mps || may_be_own(sample.pid))) {
            IPCX_LOG(debug, "process %u has run kernels for %u%% of NVML's sample", sample.pid,
                     sample.sm_percent);
            return Activity::busy;
        }
        is_sampled = is_sampled || sample.microseconds >= microseconds(since + least_overlap);
    }
    return is_sampled ? Activity::idle : Activity::not_yet_sampled;
}

} // namespace ipcx::cuda::nvml
