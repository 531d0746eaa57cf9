#include "tools/bench/case.h"

namespace ipcx::bench {

std::string Case::name() const
{
    if (measures_footprint) {
        return "a worker's memory";
    }
    std::string text = describe(workload);
    for (const std::string& setting : common_settings) {
        text.append(", ").append(setting);
    }
    for (std::string_view setting : settings) {
        constexpr std::string_view prefix = "UCX_CUDA_IPCX_";
        text.append(", ").append(setting.substr(setting.starts_with(prefix) ? prefix.size() : 0));
    }
    text += isolation.pid_namespace ? ", pid ns" : "";
    text += isolation.deny_pidfd_getfd ? ", no pidfd" : "";
    return text;
}

} // namespace ipcx::bench
