#include "config.h"
#include "tools/info/report.h"

#include <nlohmann/json.hpp>

namespace ipcx::info {
namespace {

using Json = nlohmann::ordered_json;

Json or_null(const std::string& text)
{
    return text.empty() ? Json() : Json(text);
}

Json describe(const Problem& problem)
{
    return problem ? Json{{"cause", problem.cause}, {"cure", problem.cure}} : Json();
}

Json describe(const CudaDriver& driver)
{
    Json gpus = Json::array();
    for (const Gpu& gpu : driver.gpus) {
        gpus.push_back({{"name", gpu.name}, {"bytes", gpu.bytes}});
    }
    return {{"version", or_null(driver.version)},
            {"gpus", gpus},
            {"problem", describe(driver.problem)}};
}

Json describe(const Plugin& plugin)
{
    return {{"path", or_null(plugin.path)},
            {"preloaded", plugin.preloaded},
            {"active", plugin.active},
            {"replaces_builtin", plugin.replaces_builtin},
            {"problem", describe(plugin.problem)}};
}

Json describe(const OpenMpi& mpi)
{
    return {{"version", or_null(mpi.version)},
            {"prefix", mpi.prefix},
            {"remark", or_null(mpi.remark)},
            {"problem", describe(mpi.problem)}};
}

} // namespace

std::string as_json(const Findings& findings, ExitStatus status)
{
    Json transfers = Json::array();
    for (const Transfer& transfer : findings.transfers) {
        transfers.push_back({{"memory", transfer.kind.name},
                             {"path", path_names.at(static_cast<size_t>(transfer.path))},
                             {"bytes", transfer.kind.size},
                             {"direct_bytes", transfer.direct_bytes},
                             {"problem", describe(transfer.problem)}});
    }
    const Json report{{"version", PACKAGE_VERSION},
                      {"status", static_cast<int>(status)},
                      {"ucx",
                       {{"library", or_null(findings.ucx.library)},
                        {"version", or_null(findings.ucx.version)},
                        {"loads_plugins", findings.ucx.loads_plugins},
                        {"warnings", findings.warnings},
                        {"problem", describe(findings.ucx.problem)}}},
                      {"plugin", describe(findings.plugin)},
                      {"driver", describe(findings.driver)},
                      {"open_mpi", findings.open_mpi ? describe(*findings.open_mpi) : Json()},
                      {"devices", findings.devices},
                      {"transfers", transfers}};
    // A path need not be UTF-8.
    return report.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

} // namespace ipcx::info
