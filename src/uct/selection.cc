#include "uct/selection.h"

#include "cuda/device.h"
#include "cuda/nvml.h"
#include "util/log.h"
#include "util/mutex.h"

#include <atomic>
#include <cstring>

namespace ipcx::uct {
namespace {

std::atomic<bool> is_expected{false}; // ipcx is offered, and UCX_TLS allows it.
std::atomic<bool> has_had_iface{false};

// UCX_TLS, from the environment or ucx.conf.
class TransportList {
public:
    TransportList() : text_(transport_list()), denies_(text_.starts_with('^')) {}

    [[nodiscard]] bool denies_builtin() const { return denies_ && names_builtin(); }

    [[nodiscard]] bool allows_own_name() const
    {
        return names("all") || names("cuda_ipcx") != denies_;
    }

    [[nodiscard]] bool allows_only_builtin() const
    {
        return !denies_ && names_builtin() && !allows_own_name();
    }

private:
    [[nodiscard]] bool names_builtin() const { return names("cuda") || names("cuda_ipc"); }

    [[nodiscard]] bool names(const std::string& name) const
    {
        const std::string padded = "," + text_.substr(denies_ ? 1 : 0) + ",";
        return padded.find("," + name + ",") != std::string::npos ||
               padded.find(",\\" + name + ",") != std::string::npos;
    }

    std::string text_;
    bool denies_;
};

void say_once(const std::string& why)
{
    static std::atomic<bool> has_said{false};
    if (!has_said.exchange(true)) {
        IPCX_LOG(warn, "staying out: %s", why.c_str());
    }
}

} // namespace

bool is_to_be_offered(const Settings& settings)
{
    is_expected = false;
    const TransportList list;
    if (!settings.enable || list.denies_builtin()) {
        IPCX_LOG(debug, "turned off by UCX_CUDA_IPCX_ENABLE or UCX_TLS");
        return false;
    }
    const bool is_wanted = list.allows_own_name() || list.allows_only_builtin();
    // UCP needs cuda_copy for GPU memory, and before 1.21 makes no worker if only ipcx has it.
    if (find_component("cuda_cpy") == nullptr) {
        if (is_wanted && host_has_gpu()) {
            say_once("UCX has not loaded its CUDA module. Use a UCX that is built for this CUDA "
                     "release, or set UCX_CUDA_IPCX_ENABLE=n");
        }
        return false;
    }
    if (cuda::devices().empty()) {
        return false;
    }
    if (const std::string mistake = first_mistake_in_settings(); !mistake.empty()) {
        say_once(mistake);
        return false;
    }
    is_expected = is_wanted;
    return true;
}

// Only UCP states its features.
bool is_by_ucp(const uct_iface_params_t& params)
{
    return (params.field_mask & UCT_IFACE_PARAM_FIELD_FEATURES) != 0;
}

bool is_offered_as_builtin()
{
    return read_settings().replace_builtin || TransportList().allows_only_builtin();
}

void note_own_iface(const uct_iface_params_t& params)
{
    has_had_iface = true;
    if (!is_by_ucp(params)) {
        return;
    }
    // UCP passes the names in its own record of the resource.
    const auto& [name, device] = params.mode.device;
    auto* const resource = reinterpret_cast<layout::UcpResource*>(const_cast<char*>(name));
    static Mutex mutex{LockRank::resource_names};
    const Lock lock(mutex);
    if (device == resource->description.dev_name &&
        resource->name_checksum == ucx.ucs_crc16_string("cuda_ipc")) {
        std::memcpy(resource->description.tl_name, "cuda_ipcx", sizeof("cuda_ipcx"));
        resource->name_checksum = ucx.ucs_crc16_string("cuda_ipcx");
    }
}

void note_builtin_iface(const uct_iface_params_t& params)
{
    if (is_by_ucp(params) && is_expected && !has_had_iface) {
        say_once(
            "the program gives UCX a list of transports of its own, which lacks cuda_ipcx. Add "
            "it there, or set UCX_CUDA_IPCX_REPLACE_BUILTIN=y or UCX_CUDA_IPCX_ENABLE=n");
    }
}

bool host_has_gpu()
{
    try {
        return cuda::nvml::gpu_count() != 0;
    } catch (const Error&) {
        return false;
    }
}

} // namespace ipcx::uct
