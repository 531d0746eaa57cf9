#include "tools/info/transfers.h"

#include "tools/common/progress.h"

#include <algorithm>

namespace ipcx::info {
namespace {

// ipcx logs "... takes UCX's slower staging: CAUSE. CURE".
Problem explain_staging(const Words& complaints)
{
    constexpr std::string_view marker = "slower staging";
    for (const std::string& line : complaints) {
        if (const size_t found = line.find(marker); found != std::string::npos) {
            const std::string rest = line.substr(std::min(found + marker.size() + 2, line.size()));
            const size_t end = rest.find(". ");
            return {rest.substr(0, end), end != std::string::npos ? rest.substr(end + 2) : ""};
        }
    }
    return {"UCX did not offer the buffer to cuda_ipcx",
            "Look for UCX_RNDV_ and UCX_PROTO settings; UCX_PROTO_INFO=y shows what UCX chose"};
}

Transfer try_transfer(const MemoryKind& kind, Process& sender, Process& receiver, Words& warnings)
{
    const Progress progress(std::string("sending ") + kind.title + " memory");
    Transfer transfer{kind};
    try {
        sender.ask({.command = Command::allocate, .memory = kind.memory});
        receiver.ask({.command = Command::allocate, .memory = kind.memory});
    } catch (const Unsupported& error) {
        return {kind, Path::unsupported, 0, {error.what(), "Use another kind of memory"}};
    }
    sender.post({.command = Command::send, .memory = kind.memory});
    transfer.direct_bytes =
        std::stoull(receiver.ask({.command = Command::receive, .memory = kind.memory}));
    transfer.direct_bytes += std::stoull(sender.answer());

    Words complaints = ucx_complaints(receiver);
    std::ranges::move(ucx_complaints(sender), std::back_inserter(complaints));
    add_warnings(warnings, complaints);
    transfer.path = transfer.direct_bytes >= transfer_size ? Path::direct : Path::staged;
    if (transfer.path == Path::staged) {
        transfer.problem = explain_staging(complaints);
    }
    return transfer;
}

Problem explain_failure(std::string cause, Process& sender, Process& receiver)
{
    for (Process* process : {&receiver, &sender}) {
        if (const Words complaints = ucx_complaints(*process); !complaints.empty()) {
            cause += "; " + complaints.front();
            break;
        }
    }
    return {cause, "Check that the GPUs have free memory and admit two processes (nvidia-smi)"};
}

} // namespace

Words ucx_complaints(Process& process)
{
    Words complaints;
    for (const std::string& line : process.new_lines()) {
        for (const std::string_view level : {"UCX  WARN  ", "UCX  ERROR ", "UCX  FATAL "}) {
            if (const size_t found = line.find(level); found != std::string::npos) {
                complaints.push_back(line.substr(found + level.size()));
            }
        }
    }
    return complaints;
}

void add_warnings(Words& warnings, const Words& complaints)
{
    for (const std::string& complaint : complaints) {
        if (complaint.find("slower staging") == std::string::npos &&
            std::ranges::find(warnings, complaint) == warnings.end()) {
            warnings.push_back(complaint);
        }
    }
}

std::vector<Transfer> try_transfers(Process& sender, Process& receiver, Words& warnings)
{
    std::vector<Transfer> transfers;
    try {
        sender.ask({Command::connect}, receiver.ask({Command::address}));
        for (const MemoryKind& kind : memory_kinds) {
            transfers.push_back(try_transfer(kind, sender, receiver, warnings));
        }
    } catch (const std::runtime_error& error) {
        transfers.push_back({memory_kinds.at(transfers.size()), Path::failed, 0,
                             explain_failure(error.what(), sender, receiver)});
    }
    return transfers;
}

} // namespace ipcx::info
