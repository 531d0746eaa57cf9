#include "cuda/device.h"

#include "cuda/driver.h"
#include "cuda/nvml.h"
#include "util/log.h"
#include "util/mutex.h"
#include "util/status.h"

#include <algorithm>
#include <bit>
#include <map>

namespace ipcx::cuda {
namespace {

int attribute_or(int unknown, CUdevice_attribute attribute, int device)
{
    int value = 0;
    return IPCX_CU(cuDeviceGetAttribute, &value, attribute, device) ? value : unknown;
}

Device describe(int device)
{
    CUuuid uuid{};
    // In CUDA 12's header the plain name is the first version, which gives MIG instances one UUID.
    IPCX_CU(cuDeviceGetUuid_v2, &uuid, device).or_throw();
    const double kilohertz = attribute_or(0, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, device);
    const double bits = attribute_or(0, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, device);
    // CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which headers before 12.3 lack.
    constexpr auto mps_enabled = static_cast<CUdevice_attribute>(133);
    // The memory moves data on both edges of its clock.
    return {std::bit_cast<Uuid>(uuid),
            attribute_or(0, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, device),
            attribute_or(0, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device),
            attribute_or(0, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, device),
            2 * kilohertz * 1000 * bits / 8,
            attribute_or(1, mps_enabled, device) != 0,
            attribute_or(0, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
                         device) != 0};
}

std::vector<Device> discover()
{
    try {
        load_driver();
        int count = 0;
        IPCX_CU(cuDeviceGetCount, &count).or_throw();
        if (count > max_devices) {
            throw Error(Status::driver_error, "more than %d GPUs", max_devices);
        }
        std::vector<Device> found(static_cast<size_t>(count));
        std::ranges::generate(found, [device = 0]() mutable { return describe(device++); });
        return found;
    } catch (...) {
        IPCX_LOG(debug, "not available: %s", current_error().what());
        return {};
    }
}

// What has been learnt of other GPUs.
struct Known {
    Mutex mutex{LockRank::gpu_numbers};
    std::vector<Uuid> unseen IPCX_GUARDED_BY(mutex); // In the order of their numbers.
    std::map<std::pair<int, std::optional<unsigned>>, std::optional<Link>>
        links IPCX_GUARDED_BY(mutex);
};

Known& known()
{
    static Known& only = *new Known; // Threads may outlive exit.
    return only;
}

std::optional<Link> ask_for_link(const Uuid& gpu, const std::optional<Uuid>& peer)
{
    try {
        return nvml::link_between(gpu, peer);
    } catch (const Error& error) {
        IPCX_LOG(debug, "a GPU's link is unknown: %s", error.what());
        return std::nullopt;
    }
}

} // namespace

const std::vector<Device>& devices()
{
    // Never destroyed: other threads may still be running at exit.
    static const auto* const found = new std::vector<Device>(discover());
    return *found;
}

bool has_usable_device()
{
    int count = 0;
    return !devices().empty() && IPCX_CU(cuDeviceGetCount, &count);
}

int find_device(const Uuid& uuid)
{
    const std::vector<Device>& all = devices();
    // As words, because each message pays for this, and the bytes would be compared by a call.
    const auto found = std::ranges::find_if(all, [&](const Device& device) {
        return std::bit_cast<__uint128_t>(device.uuid) == std::bit_cast<__uint128_t>(uuid);
    });
    return found == all.end() ? no_device : static_cast<int>(found - all.begin());
}

std::optional<Link> link_between(int device, std::optional<unsigned> peer) noexcept
{
    try {
        Lock lock(known().mutex);
        if (const auto link = known().links.find({device, peer}); link != known().links.end()) {
            return link->second;
        }
        std::optional<Uuid> other;
        if (peer) {
            other = *peer < devices().size() ? devices()[*peer].uuid
                                             : known().unseen.at(*peer - devices().size());
        }
        lock.unlock(); // NVML takes its time to start.
        const std::optional<Link> link = ask_for_link(devices()[device].uuid, other);
        lock.lock();
        return known().links[{device, peer}] = link;
    } catch (...) {
        return std::nullopt;
    }
}

bool host_has_several_gpus()
{
    static const bool several = [] {
        try {
            return devices().size() > 1 || nvml::gpu_count() > 1;
        } catch (const Error& error) {
            IPCX_LOG(debug, "counting only the visible GPUs: %s", error.what());
            return false;
        }
    }();
    return several;
}

bool can_access_peer(int device, int peer)
{
    int can_access = 0;
    IPCX_CU(cuDeviceCanAccessPeer, &can_access, device, peer).or_throw();
    return can_access != 0;
}

unsigned number_of(const Uuid& gpu)
{
    if (const int device = find_device(gpu); device != no_device) {
        return device;
    }
    const Lock lock(known().mutex);
    std::vector<Uuid>& unseen = known().unseen;
    const size_t index = std::ranges::find(unseen, gpu) - unseen.begin();
    if (index == unseen.size()) {
        unseen.push_back(gpu);
    }
    return devices().size() + index;
}

} // namespace ipcx::cuda
