#include "tools/info/transfers.h"

#include "tools/common/progress.h"

#include <algorithm>
#include <thread>

namespace ipcx::info {
namespace {

constexpr int most_tries = 200;
constexpr std::chrono::milliseconds pause_between_tries{10};

// ipcx logs "cuda_ipcx: a GPU buffer ...: CAUSE. CURE".
constexpr std::string_view fallback_marker = "cuda_ipcx: a GPU buffer";

Problem explain_fallback(const Words& complaints)
{
    for (const std::string& line : complaints) {
        if (const size_t found = line.find(fallback_marker); found != std::string::npos) {
            const std::string rest =
                line.substr(line.find(": ", found + fallback_marker.size()) + 2);
            const size_t end = rest.find(". ");
            return {rest.substr(0, end), end != std::string::npos ? rest.substr(end + 2) : ""};
        }
    }
    return {"UCX did not offer the buffer to cuda_ipcx",
            "Look for UCX_RNDV_ and UCX_PROTO settings; UCX_PROTO_INFO=y shows what UCX chose"};
}

// Gives the bytes that went directly, and those that went by proxy.
std::array<uint64_t, 2> carry_out(uint32_t kind, Process& sender, Process& receiver)
{
    std::array<uint64_t, 2> bytes{};
    const auto add = [&](const std::string& reply) {
        size_t end = 0;
        bytes[0] += std::stoull(reply, &end);
        bytes[1] += std::stoull(reply.substr(end));
    };
    if (const Way way = memory_kinds.at(kind).way; way == Way::message || way == Way::eager) {
        sender.post({.command = Command::send, .kind = kind});
        add(receiver.ask({.command = Command::receive, .kind = kind}));
        add(sender.answer());
    } else {
        add(sender.ask({.command = Command::put, .kind = kind},
                       receiver.ask({.command = Command::expose, .kind = kind})));
    }
    receiver.ask({.command = Command::check, .kind = kind});
    return bytes;
}

Transfer try_transfer(uint32_t index, Process& sender, Process& other, Words& warnings)
{
    const MemoryKind& kind = memory_kinds.at(index);
    const Progress progress(std::string("trying ") + kind.title);
    Process& receiver = kind.way == Way::put_to_itself ? sender : other;
    if (kind.way == Way::eager) {
        sender.ask({Command::restart_with_bounce});
        receiver.ask({Command::restart_with_bounce});
    }
    if (index == 0 || kind.way >= Way::put_to_itself) {
        sender.ask({Command::connect}, receiver.ask({Command::address}));
    }
    try {
        sender.ask({.command = Command::allocate_source, .kind = index});
        receiver.ask({.command = Command::allocate_target, .kind = index});
    } catch (const Unsupported& error) {
        return {kind, Path::unsupported, 0, {error.what(), "Use another kind of memory"}};
    }
    // VMM chunks go by proxy until they have been used again and mapped in the background.
    std::array<uint64_t, 2> bytes{};
    Words complaints;
    for (int tries = 0; tries < most_tries; ++tries) {
        receiver.ask({.command = Command::clear_target, .kind = index});
        bytes = carry_out(index, sender, receiver);
        complaints = ucx_complaints(other);
        std::ranges::move(ucx_complaints(sender), std::back_inserter(complaints));
        if (kind.to != Memory::vmm || bytes[1] == 0 || !complaints.empty()) {
            break;
        }
        std::this_thread::sleep_for(pause_between_tries);
    }
    const auto [direct_bytes, proxy_bytes] = bytes;
    add_warnings(warnings, complaints);
    if (proxy_bytes >= kind.size) {
        return {kind, Path::proxy, 0, kind.shareable ? explain_fallback(complaints) : Problem{}};
    }
    if (direct_bytes >= kind.size) {
        return {kind, Path::direct, direct_bytes};
    }
    return {kind, Path::staged, direct_bytes, explain_fallback(complaints)};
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
        if (complaint.find(fallback_marker) == std::string::npos &&
            std::ranges::find(warnings, complaint) == warnings.end()) {
            warnings.push_back(complaint);
        }
    }
}

std::vector<Transfer> try_transfers(Process& sender, Process& receiver, Words& warnings)
{
    std::vector<Transfer> transfers;
    try {
        for (uint32_t kind = 0; kind < memory_kinds.size(); ++kind) {
            transfers.push_back(try_transfer(kind, sender, receiver, warnings));
        }
    } catch (const std::runtime_error& error) {
        transfers.push_back({memory_kinds.at(transfers.size()), Path::failed, 0,
                             explain_failure(error.what(), sender, receiver)});
    }
    return transfers;
}

} // namespace ipcx::info
