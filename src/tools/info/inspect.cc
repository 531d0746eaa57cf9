#include "tools/info/inspect.h"

#include "tools/common/progress.h"
#include "tools/info/locate.h"
#include "tools/info/open_mpi.h"
#include "tools/info/transfers.h"
#include "util/parse.h"

#include <algorithm>

namespace ipcx::info {
namespace {

constexpr int first_minor_with_plugins = 22;

Words ask_fields(Process& worker, Command command, const std::string& text = "")
{
    return split(worker.ask({command}, text), field_separator);
}

bool has(const Words& words, const char* word)
{
    return std::ranges::find(words, word) != words.end();
}

CudaDriver inspect_driver(Process& worker)
{
    CudaDriver driver;
    try {
        const Words fields = ask_fields(worker, Command::list_gpus);
        driver.version = fields.at(0);
        for (size_t field = 1; field + 1 < fields.size(); field += 2) {
            driver.gpus.push_back({fields[field], std::stoull(fields[field + 1])});
        }
    } catch (const Unsupported& error) {
        driver.problem = {error.what(), "Install NVIDIA's driver; start a container with --gpus"};
    } catch (const std::runtime_error& error) {
        driver.problem = {error.what(), "Check nvidia-smi and CUDA_VISIBLE_DEVICES"};
    }
    return driver;
}

Ucx inspect_ucx(Process& worker, const Words& candidates)
{
    Ucx ucx;
    for (const std::string& candidate : candidates) {
        try {
            const Words fields = ask_fields(worker, Command::load_ucx, candidate);
            ucx = {fields.at(0), fields.at(1), false, {}};
            if (fields.size() > 2) {
                ucx.problem = {"ipcx leaves this UCX untouched, because " + fields[2],
                               "Use a release of UCX from 1.19 to 1.23"};
            } else {
                ucx.loads_plugins =
                    std::stoi(split(ucx.version, '.').at(1)) >= first_minor_with_plugins;
            }
            break;
        } catch (const std::runtime_error& error) {
            ucx.problem = {std::string("no usable UCX: ") + error.what(),
                           "Name one with --ucx, or put its lib folder on LD_LIBRARY_PATH"};
        }
    }
    return ucx;
}

Problem why_not_loaded(Process& worker, const Ucx& ucx)
{
    const std::string module = find_module();
    if (module.empty()) {
        return {std::string(module_name) + " was not found",
                "Install ipcx, or put the folder that has it in UCX_PLUGIN_PATH"};
    }
    if (!ucx.loads_plugins) {
        return {"a UCX before 1.22 does not look for it",
                "export LD_PRELOAD=" + shell_word(module)};
    }
    if (const std::string modules = worker.ask({Command::setting}, "UCX_MODULES");
        !list_admits(modules, "ipcx")) {
        return {"UCX_MODULES=" + modules + " keeps it out", "Let UCX_MODULES admit ipcx"};
    }
    for (const std::string& folder :
         split(worker.ask({Command::setting}, "UCX_PLUGIN_PATH"), ':')) {
        if (real_path(folder) == folder_of(module)) {
            return {"UCX finds it, and cannot load it", "UCX_LOG_LEVEL=debug ucx_info -d says why"};
        }
    }
    return {"UCX does not find it", "export UCX_PLUGIN_PATH=" + shell_word(folder_of(module))};
}

Problem why_not_offered(Process& worker, const Words& transports, const Words& warnings)
{
    const auto is_mistake = [](const std::string& warning) {
        return warning.find("Invalid value for") != std::string::npos;
    };
    if (std::ranges::any_of(warnings, is_mistake)) {
        return {"a setting has a bad value", "Correct it, as the warning says"};
    }
    if (!parse_switch(worker.ask({Command::setting}, "UCX_CUDA_IPCX_ENABLE")).value_or(true)) {
        return {"UCX_CUDA_IPCX_ENABLE turns it off",
                "Remove that from the environment or ucx.conf"};
    }
    const std::string tls = worker.ask({Command::setting}, "UCX_TLS");
    if (tls.starts_with('^')) {
        return {"UCX_TLS=" + tls + " turns it off",
                "Do not exclude cuda, cuda_copy, cuda_ipc or cuda_ipcx"};
    }
    if (tls != "all") {
        return {"UCX_TLS=" + tls + " lacks cuda_copy or cuda_ipcx", "Add cuda to UCX_TLS"};
    }
    if (!has(transports, "cuda_copy")) {
        return {"UCX's own CUDA module is not loaded",
                "Use a UCX built for this CUDA release; UCX_MODULE_LOG_LEVEL=warn ucx_info -d says "
                "more"};
    }
    return {"it offers no transport", "UCX_LOG_LEVEL=debug ucx_info -d says why"};
}

// Gives UCX's transports.
Words inspect_plugin(Process& worker, Findings& findings)
{
    Plugin& plugin = findings.plugin;
    Words transports;
    try {
        if (!findings.driver.problem) {
            worker.ask({.command = Command::use_gpu, .device = findings.devices[0]});
        }
        transports = ask_fields(worker, Command::start_ucx);
        add_warnings(findings.warnings, ucx_complaints(worker));
        plugin.path = real_path(worker.ask({Command::plugin}));
        if (plugin.path.empty()) {
            plugin.problem = why_not_loaded(worker, findings.ucx);
            return transports;
        }
        plugin.preloaded = variable("LD_PRELOAD").find("libuct_ipcx") != std::string::npos;
        plugin.replaces_builtin =
            parse_switch(worker.ask({Command::setting}, "UCX_CUDA_IPCX_REPLACE_BUILTIN"))
                .value_or(false);
        plugin.active = has(transports, "cuda_copy") && has(transports, "cuda_ipcx");
        if (!plugin.active && !findings.driver.problem) {
            plugin.problem = why_not_offered(worker, transports, findings.warnings);
        }
    } catch (const std::runtime_error& error) {
        plugin.problem = {error.what(), "Check UCX's settings, and that ucx_info -d works"};
    }
    return transports;
}

void add_transfers(Process& sender, Process& receiver, Findings& findings)
{
    try {
        receiver.answer();
        receiver.ask({Command::load_ucx}, findings.ucx.library);
        receiver.ask({Command::start_ucx});
        receiver.new_lines();
    } catch (const std::runtime_error& error) {
        findings.transfers = {{memory_kinds.front(),
                               Path::failed,
                               0,
                               {std::string("a second process cannot start: ") + error.what(),
                                "Check the GPU's compute mode and free memory (nvidia-smi)"}}};
        return;
    }
    findings.transfers = try_transfers(sender, receiver, findings.warnings);
}

Words candidates_for(const Options& options)
{
    if (options.ucx.empty()) {
        return libucp_candidates();
    }
    const std::string found = find_libucp_in(options.ucx);
    if (found.empty()) {
        throw std::invalid_argument("--ucx: there is no libucp in " + shell_word(options.ucx));
    }
    return {found};
}

} // namespace

Findings inspect(const Options& options)
{
    const Words candidates = candidates_for(options);
    const Words worker_command{"/proc/self/exe", std::string(worker_argument)};
    std::optional<Progress> progress(std::in_place, "starting CUDA and UCX");
    Findings findings;
    findings.devices = options.devices;

    // CUDA takes a while to start, so the two do that side by side.
    Process receiver(worker_command, options.timeout);
    receiver.post({.command = Command::use_gpu, .device = options.devices[1]});
    std::optional<Process> sender(std::in_place, worker_command, options.timeout);
    findings.driver = inspect_driver(*sender);
    if (findings.driver.problem) {
        sender.emplace(worker_command, options.timeout); // It may be dead, or stuck in the driver.
    } else if (const size_t count = findings.driver.gpus.size();
               std::ranges::max(options.devices) >= count) {
        throw std::invalid_argument("--devices: this process sees GPUs 0 to " +
                                    std::to_string(count - 1));
    }

    findings.ucx = inspect_ucx(*sender, candidates);
    const Words transports = findings.ucx.problem ? Words{} : inspect_plugin(*sender, findings);
    add_warnings(findings.warnings, ucx_complaints(*sender));
    progress.reset();
    if (findings.plugin.active) {
        add_transfers(*sender, receiver, findings);
    }
    progress.emplace("asking Open MPI");
    findings.open_mpi = inspect_open_mpi(findings.ucx, transports, options.timeout);
    return findings;
}

ExitStatus judge(const Findings& findings)
{
    const auto disappoints = [](const Transfer& transfer) {
        return transfer.path == Path::failed ||
               ((transfer.path == Path::staged || transfer.path == Path::proxy) &&
                transfer.kind.shareable);
    };
    if (!findings.plugin.active || std::ranges::any_of(findings.transfers, disappoints)) {
        return not_direct;
    }
    return findings.open_mpi && findings.open_mpi->problem ? not_in_open_mpi : all_direct;
}

} // namespace ipcx::info
