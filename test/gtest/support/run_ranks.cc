#include "gtest/support/run_ranks.h"

#include "gtest/support/namespaces.h"
#include "gtest/support/simulator.h"
#include "gtest/support/supervisor.h"

#include <gtest/gtest.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstring>
#include <random>

extern "C" [[gnu::weak]] void __lsan_do_leak_check();

namespace ipcx::test {
namespace {

using Mesh = std::vector<std::vector<Link>>;

Mesh connect_all_pairs(int count)
{
    Mesh mesh(count);
    for (int i = 0; i < count; ++i) {
        mesh[i].resize(count);
        for (int j = 0; j < i; ++j) {
            std::tie(mesh[i][j], mesh[j][i]) = Link::make_pair();
        }
    }
    return mesh;
}

std::string fresh_machine_name()
{
    std::random_device random;
    return "test-" + std::to_string(random()) + "-" + std::to_string(random());
}

// A rank begins with one thread, so changing the environment is safe.
void set_environment(const Environment& environment)
{
    for (const auto& [name, value] : environment) {
        if (value) {
            setenv(name.c_str(), value->c_str(), 1);
        } else {
            unsetenv(name.c_str());
        }
    }
}

[[noreturn]] void end_rank(Ending ending)
{
    if (ending == Ending::exit) {
        std::exit(0);
    }
    if (__lsan_do_leak_check != nullptr) {
        __lsan_do_leak_check();
    }
    _exit(0);
}

void run_body(const RankBody& body, Rank& rank, const RankLog& log) noexcept
{
    try {
        body(rank);
    } catch (const TestSkipped& skipped) {
        log.add({Finding::Kind::skip, __FILE__, __LINE__, skipped.what()});
    } catch (const LinkClosed& closed) {
        log.add({Finding::Kind::lost_peer, __FILE__, __LINE__, closed.what()});
    } catch (const std::exception& error) {
        log.add({Finding::Kind::fatal_failure, __FILE__, __LINE__, error.what()});
    }
}

void start(std::span<SupervisedRank> ranks, const RunOptions& options, const RankBody& body)
{
    const int count = static_cast<int>(ranks.size());
    const Environment machine{{"SIMCUDA_MACHINE", fresh_machine_name()}};
    Mesh mesh = connect_all_pairs(count);
    std::fflush(nullptr);
    for (int index = 0; index < count; ++index) {
        SupervisedRank& self = ranks[index];
        if (options.ranks.contains(index)) {
            self.options = options.ranks.at(index);
        }
        Link to_parent;
        std::tie(self.link, to_parent) = Link::make_pair();
        if (const pid_t pid = fork_into({options.pid_namespaces, options.network_namespaces})) {
            self.process.adopt(pid);
            continue;
        }
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        Rank rank(index, std::move(to_parent), std::move(mesh[index]));
        // A link reads as closed only once no other process holds its far end.
        mesh.clear();
        for (SupervisedRank& sibling : ranks) {
            sibling.link = {};
        }
        self.log.capture();
        set_environment(machine);
        set_environment(options.environment);
        set_environment(self.options.environment);
        run_body(body, rank, self.log);
        end_rank(self.options.ending);
    }
}

std::string describe_ending(int wait_status)
{
    return WIFSIGNALED(wait_status)
               ? "was ended by signal " + std::to_string(WTERMSIG(wait_status))
               : "exited with status " + std::to_string(WEXITSTATUS(wait_status));
}

void mark_skipped(const std::string& reason)
{
    GTEST_SKIP() << reason;
}

struct Verdict {
    bool failed = false;
    std::optional<std::string> skip_reason;
    std::optional<std::string> lost_peer;
};

void report(const std::string& name, const SupervisedRank& rank, Verdict& verdict)
{
    bool gave_up = false;
    for (const Finding& finding : rank.log.findings()) {
        gave_up = gave_up || finding.kind != Finding::Kind::failure;
        if (finding.kind == Finding::Kind::skip) {
            verdict.skip_reason = finding.message;
        } else if (finding.kind == Finding::Kind::lost_peer) {
            verdict.lost_peer = name + ": " + finding.message;
        } else {
            ADD_FAILURE_AT(finding.file.c_str(), finding.line) << name << ": " << finding.message;
            verdict.failed = true;
        }
    }
    const int status = rank.process.wait_status();
    if (!rank.cut_short && !rank.ended_as_planned() && !(gave_up && status == 0)) {
        ADD_FAILURE() << name << " unexpectedly " << describe_ending(status);
        verdict.failed = true;
    }
}

RunResult conclude(std::span<const SupervisedRank> ranks, bool in_time)
{
    Verdict verdict;
    RunResult result;
    for (size_t i = 0; i < ranks.size(); ++i) {
        const std::string name = "rank " + std::to_string(i);
        report(name, ranks[i], verdict);
        result.output.push_back(ranks[i].log.output());
        if (!in_time && ranks[i].cut_short) {
            ADD_FAILURE() << name << " was still running at the time limit";
            verdict.failed = true;
        }
    }
    // Losing a peer is worth a word only when nothing else explains it.
    if (verdict.lost_peer && !verdict.failed && !verdict.skip_reason) {
        ADD_FAILURE() << *verdict.lost_peer;
        verdict.failed = true;
    }
    for (size_t i = 0; verdict.failed && i < ranks.size(); ++i) {
        if (!result.output[i].empty()) {
            std::cout << "--- output of rank " << i << " ---\n" << result.output[i] << std::endl;
        }
    }
    if (verdict.skip_reason && !verdict.failed) {
        mark_skipped(*verdict.skip_reason);
    }
    result.passed = !verdict.failed && !verdict.skip_reason;
    return result;
}

} // namespace

RunResult run_ranks(int count, const RunOptions& options, const RankBody& body)
{
    if (const auto reason =
            why_not_permitted({options.pid_namespaces, options.network_namespaces})) {
        mark_skipped("needs namespaces: " + *reason);
        return {std::vector<std::string>(count), false};
    }
    std::vector<SupervisedRank> ranks(count);
    start(ranks, options, body);
    const bool in_time = supervise(ranks, options.time_limit);
    if (on_simcuda()) {
        simulator::remove_idle_machines();
    }
    return conclude(ranks, in_time);
}

} // namespace ipcx::test
