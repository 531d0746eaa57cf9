#include "uct/selection.h"

#include "compat/locate.h"
#include "cuda/device.h"
#include "cuda/nvml.h"
#include "util/log.h"

#include <atomic>

namespace ipcx::uct {
namespace {

// UCX_TLS, from the environment or ucx.conf.
class TransportList {
public:
    TransportList() : text_(transport_list()), denies_(text_.starts_with('^')) {}

    [[nodiscard]] bool denies_builtin() const { return denies_ && names_builtin(); }

    [[nodiscard]] bool denies_own_name() const { return denies_ && names("cuda_ipcx"); }

    [[nodiscard]] bool allows_ipcx() const
    {
        return denies_ ? !names("cuda_ipcx")
                       : names("all") || names("cuda_ipcx") || names_builtin();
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

Selection select(const Settings& settings)
{
    const TransportList list;
    if (!settings.enable || list.denies_builtin()) {
        IPCX_LOG(debug, "turned off by UCX_CUDA_IPCX_ENABLE or UCX_TLS");
        return Selection::stay_out;
    }
    // UCP needs cuda_copy for GPU memory, and before 1.21 makes no worker if only ipcx has it.
    if (find_component("cuda_cpy") == nullptr) {
        if (list.allows_ipcx() && host_has_gpu()) {
            say_once("UCX has not loaded its CUDA module. Use a UCX that is built for this CUDA "
                     "release, or set UCX_CUDA_IPCX_ENABLE=n");
        }
        return Selection::stay_out;
    }
    if (!cuda::has_usable_device()) {
        return Selection::stay_out;
    }
    if (const std::string mistake = first_mistake_in_settings(); !mistake.empty()) {
        say_once(mistake);
        return Selection::stay_out;
    }
    return !settings.replace_builtin && !list.denies_own_name() && is_called_from("libucp")
               ? Selection::try_names
               : Selection::own_name;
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
