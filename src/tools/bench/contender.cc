#include "tools/bench/contender.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <sstream>
#include <stdexcept>
#include <unistd.h>

namespace ipcx::bench {
namespace {

using Variables = std::map<std::string, std::string>;

void assign(Variables& variables, const std::string& setting)
{
    const size_t equals = setting.find('=');
    variables[setting.substr(0, equals)] = setting.substr(equals + 1);
}

// In UCX's lists a leading ^ turns the whole list into exclusions.
void exclude(std::string& list, const std::string& name)
{
    if (list.empty() || list == "all") {
        list = "^" + name;
    } else if (list.front() == '^') {
        list += "," + name;
    }
}

void remove_plugin(Variables& variables)
{
    exclude(variables["UCX_MODULES"], "ipcx");
    std::erase_if(variables, [](const auto& variable) {
        return variable.first.starts_with("UCX_CUDA_IPCX_");
    });

    if (const auto preload = variables.find("LD_PRELOAD"); preload != variables.end()) {
        std::replace(preload->second.begin(), preload->second.end(), ':', ' ');
        std::istringstream libraries(preload->second);
        preload->second.clear();
        for (std::string library; libraries >> library;) {
            if (library.find("libuct_ipcx") == std::string::npos) {
                preload->second += library + " ";
            }
        }
    }
}

} // namespace

Contender builtin_contender(bool get_zcopy)
{
    const std::string value = get_zcopy ? "on" : "off";
    return {
        "built-in, get " + value, Transport::builtin, {"UCX_CUDA_IPC_ENABLE_GET_ZCOPY=" + value}};
}

Contender pipelined_contender()
{
    return {"built-in, pipelined", Transport::builtin, {"UCX_RMA_PPLN_ENABLE=y"}};
}

Contender staging_contender()
{
    return {"host staging", Transport::staging};
}

std::vector<std::string> environment_for(const Contender& contender)
{
    Variables variables = {{"UCX_NET_DEVICES", "lo"}};
    for (char** setting = environ; *setting != nullptr; ++setting) {
        assign(variables, *setting);
    }
    if (contender.transport != Transport::ipcx) {
        remove_plugin(variables);
    }
    if (contender.transport == Transport::staging) {
        exclude(variables["UCX_TLS"], "cuda_ipc");
    }
    for (const std::string& setting : contender.settings) {
        assign(variables, setting);
    }

    std::vector<std::string> environment;
    for (const auto& [name, value] : variables) {
        environment.emplace_back(name).append("=").append(value);
    }
    return environment;
}

std::string setting_to_see_only(uint32_t device)
{
    std::string entry = std::to_string(device);
    if (const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
        std::istringstream entries(visible);
        for (uint32_t index = 0; index <= device; ++index) {
            if (!std::getline(entries, entry, ',')) {
                throw std::runtime_error("there is no GPU " + std::to_string(device));
            }
        }
    }
    return "CUDA_VISIBLE_DEVICES=" + entry;
}

void check_transports(const Contender& contender, const std::string& names, bool plugin_loaded)
{
    const auto has = [list = "," + names + ","](const std::string& name) {
        return list.find("," + name + ",") != std::string::npos;
    };
    const std::string found = "UCX chose " + names;
    if (contender.transport == Transport::ipcx) {
        if (!plugin_loaded) {
            throw std::runtime_error("UCX did not load libuct_ipcx.so.0; set UCX_PLUGIN_PATH");
        }
        if (!has("cuda_ipcx")) {
            throw std::runtime_error(found + ", not cuda_ipcx; is UCX_TLS set?");
        }
    } else if (plugin_loaded) {
        throw std::runtime_error("the plugin could not be kept out; is UCX_MODULES set?");
    } else if (has("cuda_ipc") != (contender.transport == Transport::builtin)) {
        throw std::runtime_error(found + " for " + contender.name + "; is UCX_TLS set?");
    }
}

} // namespace ipcx::bench
