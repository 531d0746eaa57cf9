#include "simcuda/core/settings.h"

#include "simcuda/core/result_names.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <stdexcept>

namespace simcuda {
namespace {

void expect(bool condition, const char* expected)
{
    if (!condition) {
        throw std::invalid_argument(expected);
    }
}

template <typename Parse>
void read_variable(const char* name, Parse parse)
{
    const char* text = std::getenv(name);
    try {
        if (text != nullptr) {
            parse(std::string_view(text));
        }
    } catch (const std::invalid_argument& error) {
        throw std::invalid_argument(std::string(name) + "=" + text + ": expected " + error.what());
    }
}

std::vector<std::string_view> split(std::string_view text, char separator)
{
    std::vector<std::string_view> parts;
    while (!text.empty()) {
        const size_t end = std::min(text.find(separator), text.size());
        parts.push_back(text.substr(0, end));
        text.remove_prefix(std::min(end + 1, text.size()));
    }
    return parts;
}

int number(std::string_view text, int lowest, int highest)
{
    int value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end() || value < lowest || value > highest) {
        throw std::invalid_argument("a number from " + std::to_string(lowest) + " to " +
                                    std::to_string(highest));
    }
    return value;
}

std::string machine_name(std::string_view text)
{
    expect(text.size() <= 128 && text.find('/') == std::string_view::npos,
           "at most 128 characters and no slash");
    return std::string(text);
}

size_t memory_size(std::string_view text)
{
    expect(text.ends_with('M') || text.ends_with('G'), "a size such as 512M or 16G");
    const std::string_view digits = text.substr(0, text.size() - 1);
    const size_t megabytes =
        text.ends_with('G') ? number(digits, 1, 1024) * 1024 : number(digits, 1, 1024 * 1024);
    return round_up(megabytes << 20, granule);
}

DeviceSet device_set(std::string_view text)
{
    DeviceSet devices;
    if (text == "all") {
        return devices.set();
    }
    for (const std::string_view item : split(text == "none" ? "" : text, ',')) {
        devices.set(number(item, 0, max_devices - 1));
    }
    return devices;
}

NamedFault fault(std::string_view text)
{
    const auto fields = split(text, ':');
    expect(fields.size() == 2 || fields.size() == 3,
           "CALL:RESULT or CALL:RESULT:N or CALL:RESULT:N+");
    const auto result = result_named(fields[1]);
    expect(result.has_value(), "a result such as CUDA_ERROR_OUT_OF_MEMORY");
    NamedFault named{std::string(fields[0] == "*" ? "" : fields[0]), {}};
    named.fault.result = result.value_or(CUDA_ERROR_UNKNOWN);
    const std::string_view nth = fields.size() == 3 ? fields[2] : "1+";
    named.fault.always = nth.ends_with('+');
    named.fault.nth = number(nth.substr(0, nth.size() - (named.fault.always ? 1 : 0)), 1, 1 << 30);
    return named;
}

// As in the driver, the list ends before the first entry that names no device.
std::vector<int> visible_devices(const Settings& settings, std::string_view text)
{
    std::vector<int> visible;
    for (const std::string_view item : split(text, ',')) {
        const auto is_named = [&](int device) {
            return item == std::to_string(device) ||
                   (item.starts_with("GPU-") && uuid_text(settings.uuid(device)).starts_with(item));
        };
        int device = 0;
        while (device < settings.device_count && !is_named(device)) {
            ++device;
        }
        if (device == settings.device_count || std::ranges::count(visible, device) != 0) {
            break;
        }
        visible.push_back(device);
    }
    return visible;
}

} // namespace

std::string uuid_text(const CUuuid& uuid)
{
    constexpr std::string_view digits = "0123456789abcdef";
    std::string text = "GPU";
    for (size_t i = 0; i < sizeof(uuid.bytes); ++i) {
        const auto byte = static_cast<unsigned char>(uuid.bytes[i]);
        text += (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) ? "-" : "";
        text += {digits[byte / 16], digits[byte % 16]};
    }
    return text;
}

Settings Settings::from_environment()
{
    Settings settings;
    settings.with_pools.set();
    settings.with_vmm.set();
    settings.peer_groups = {DeviceSet().set()};

    read_variable("SIMCUDA_MACHINE", [&](auto text) { settings.machine = machine_name(text); });
    read_variable("SIMCUDA_DEVICES",
                  [&](auto text) { settings.device_count = number(text, 0, max_devices); });
    read_variable("SIMCUDA_MEMORY", [&](auto text) { settings.device_memory = memory_size(text); });
    read_variable("SIMCUDA_POOLS", [&](auto text) { settings.with_pools = device_set(text); });
    read_variable("SIMCUDA_VMM", [&](auto text) { settings.with_vmm = device_set(text); });
    read_variable("SIMCUDA_FABRIC", [&](auto text) { settings.with_fabric = device_set(text); });
    read_variable("SIMCUDA_PEERS", [&](auto text) {
        settings.peer_groups.clear();
        std::ranges::transform(split(text, '/'), std::back_inserter(settings.peer_groups),
                               device_set);
    });
    read_variable("SIMCUDA_LINKS", [&](auto text) {
        settings.with_nvlink = device_set(text == "pcie"     ? "none"
                                          : text == "nvlink" ? "all"
                                                             : text);
    });
    read_variable("SIMCUDA_SHUT_OUT", [&](auto text) { settings.shut_out = device_set(text); });
    read_variable("SIMCUDA_MPS", [&](auto text) { settings.has_mps = number(text, 0, 1) != 0; });
    read_variable("SIMCUDA_LATENCY_US", [&](auto text) {
        settings.latency = std::chrono::microseconds(number(text, 0, 10'000'000));
    });
    read_variable("SIMCUDA_FAULTS", [&](auto text) {
        std::ranges::transform(split(text, ','), std::back_inserter(settings.faults), fault);
    });

    for (int device = 0; device < settings.device_count; ++device) {
        settings.visible.push_back(device);
    }
    read_variable("CUDA_VISIBLE_DEVICES",
                  [&](auto text) { settings.visible = visible_devices(settings, text); });
    std::erase_if(settings.visible, [&](int device) { return settings.shut_out[device]; });
    return settings;
}

bool Settings::can_reach(int device, int peer) const
{
    return device == peer || std::ranges::any_of(peer_groups, [&](const DeviceSet& group) {
               return group[device] && group[peer];
           });
}

CUuuid Settings::uuid(int device) const
{
    const std::hash<std::string> hash;
    const std::string name = machine + "/" + std::to_string(device);
    const std::array<uint64_t, 2> halves{hash(name), hash("/" + name)};
    CUuuid uuid;
    std::memcpy(uuid.bytes, halves.data(), sizeof(uuid.bytes));
    return uuid;
}

} // namespace simcuda
