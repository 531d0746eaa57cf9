// One way to set up UCX. Each contender gets processes of its own.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ipcx::bench {

enum class Transport : uint8_t { ipcx, builtin, staging };

struct Isolation {
    bool pid_namespace = false;
    bool deny_pidfd_getfd = false;

    bool operator==(const Isolation&) const = default;
};

struct Contender {
    std::string name;
    Transport transport;
    std::vector<std::string> settings{}; // NAME=VALUE
    Isolation isolation{};

    bool operator==(const Contender&) const = default;
};

Contender builtin_contender(bool get_zcopy);
// Gives UCX's own cuda_ipc with UCX_RMA_PPLN_ENABLE=y, with which UCX stages puts and gets as it
// stages messages.
Contender pipelined_contender();
Contender staging_contender();

// This process's environment, changed for the contender.
std::vector<std::string> environment_for(const Contender& contender);

// The value of CUDA_VISIBLE_DEVICES, as NAME=VALUE, that hides every GPU but the one that this
// process knows as `device`. Throws if the variable hides that one already.
std::string setting_to_see_only(uint32_t device);

// Throws unless an endpoint with these transports (comma-separated) is what the contender claims.
void check_transports(const Contender& contender, const std::string& names, bool plugin_loaded);

} // namespace ipcx::bench
