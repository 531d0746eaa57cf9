#include "tools/common/device.h"

#include <array>
#include <fstream>
#include <link.h>
#include <sstream>
#include <unistd.h>

namespace ipcx::tools {
namespace {

bool is_pinned(uint64_t address)
{
    unsigned type = 0;
    return IPCX_ANY_CU(cuPointerGetAttribute, &type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) &&
           type == CU_MEMORYTYPE_HOST;
}

} // namespace

Device::Device(uint32_t ordinal)
{
    int count = 0;
    IPCX_REQUIRE_CU(cuDeviceGetCount, &count);
    if (static_cast<int>(ordinal) >= count) {
        throw std::runtime_error("there is no GPU " + std::to_string(ordinal) +
                                 "; this process sees " + std::to_string(count));
    }
    IPCX_REQUIRE_CU(cuDeviceGet, &device_, static_cast<int>(ordinal));
    IPCX_REQUIRE_CU(cuDevicePrimaryCtxRetain, &context_, device_);
}

Device::~Device()
{
    IPCX_ANY_CU(cuDevicePrimaryCtxRelease, device_);
}

std::string Device::description() const
{
    return device_name(device_) + ", CUDA driver " + driver_version();
}

std::string device_name(CUdevice device)
{
    std::array<char, 256> name{};
    IPCX_REQUIRE_CU(cuDeviceGetName, name.data(), name.size(), device);
    return name.data();
}

std::string driver_version()
{
    int version = 0;
    IPCX_REQUIRE_CU(cuDriverGetVersion, &version);
    return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string loaded_library(std::string_view part_of_path)
{
    const auto matches = [](dl_phdr_info* library, size_t, void* data) {
        std::string_view& wanted = *static_cast<std::string_view*>(data);
        if (std::string_view(library->dlpi_name).find(wanted) == std::string_view::npos) {
            return 0;
        }
        wanted = library->dlpi_name;
        return 1;
    };
    return dl_iterate_phdr(matches, &part_of_path) != 0 ? std::string(part_of_path) : "";
}

CUdevice current_device()
{
    CUdevice device = 0;
    IPCX_REQUIRE_CU(cuCtxGetDevice, &device);
    return device;
}

int device_attribute(CUdevice_attribute attribute)
{
    int value = 0;
    IPCX_REQUIRE_CU(cuDeviceGetAttribute, &value, attribute, current_device());
    return value;
}

int64_t device_bytes_in_use()
{
    size_t free = 0;
    size_t total = 0;
    IPCX_REQUIRE_CU(cuMemGetInfo, &free, &total);
    return static_cast<int64_t>(total - free);
}

// Neither the driver nor Linux keeps this sum, so ask the driver about each writable page.
int64_t pinned_host_bytes()
{
    constexpr uint64_t largest_plausible = 4ULL << 30; // Passes over a sanitizer's shadow memory.
    const int64_t page = sysconf(_SC_PAGESIZE);
    int64_t total = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        uint64_t start = 0;
        uint64_t end = 0;
        char dash = 0;
        std::string permissions;
        std::istringstream(line) >> std::hex >> start >> dash >> end >> permissions;
        if (permissions.starts_with("rw") && end - start <= largest_plausible) {
            for (uint64_t address = start; address < end; address += page) {
                total += is_pinned(address) ? page : 0;
            }
        }
    }
    return total;
}

} // namespace ipcx::tools
