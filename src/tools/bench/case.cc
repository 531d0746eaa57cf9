#include "tools/bench/case.h"

namespace ipcx::bench {

std::string Case::name() const
{
    if (measure == Measure::footprint) {
        return "a worker's memory";
    }
    std::string text = measure == Measure::idleness ? "an idle process" : describe(workload);
    for (const std::string& setting : common_settings) {
        constexpr std::string_view get = "UCX_CUDA_IPC_ENABLE_GET_ZCOPY=";
        text.append(", ").append(setting.starts_with(get) ? "get " + setting.substr(get.size())
                                                          : setting);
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
