#include "tools/bench/options.h"

#include "config.h"
#include "tools/bench/selection.h"
#include "tools/bench/suites.h"

#include "tools/common/number.h"

#include <CLI/CLI.hpp>

namespace ipcx::bench {
namespace {

constexpr const char* custom_group = "Custom cases (each combination of the lists' entries)";

struct Words {
    std::vector<std::string> suites;
    std::vector<std::string> filters;
    std::string rival;
    std::vector<std::string> settings;
    std::vector<std::string> variants;
    CustomCases custom;
    uint32_t sample_ms = 30;
    uint32_t timeout_s = 30;
};

constexpr const char* patterns_help = R"(Patterns, by what one operation is:
stream: a transfer in a window; with a window of 1, also the flush or reply
pingpong: one way of a round trip
scatter: one of a window of blocks, posted to shuffled places before a flush
sgl: the same in one scatter-gather put; the built-in runs scatter
batch: the same as one cuMemcpyBatchAsync, with no UCX; needs --own-process
fenced: as scatter, with ucp_worker_fence after each block
answered: one of a window of messages that 1 byte answers, as in osu_bw
neighbours: the 6 faces of the size, 12 edges and 8 corners of a cube of doubles, and an answer
alltoall: a whole exchange, of the size for each pair
tensors, release: the send, or the free, of one of a window of new tensors
growing: one of the sends of 1, 2, ... window times the size of a new buffer
fresh: an allocation, a send from it or with --op put the peer's put into it, and its free
halo: an exchange of both edge rows, then a stencil kernel over 1,024 rows
free: a free of unshared memory, in a process that shares other memory
reclaim: the time until 90% of freed memory is back; never after 500 ms
copy: a window's share of one driver copy, and the wait for it

Memory: device is cuMemAlloc's, host is pageable, and shared-host is UCP's.
chunked-vmm has chunks of up to 20 MiB, private-vmm has no handle type, and host-vmm lies on NUMA node 0. managed takes at most 64 MiB.

Polling: sleep arms the worker and polls its descriptor; locked spins in UCS_THREAD_MODE_MULTI; thread adds a second spinning thread to that.

)";

std::string footer()
{
    std::string text = std::string(patterns_help) + "Suites:\n";
    for (const Suite& suite : all_suites()) {
        text.append(suite.name).append(": ").append(suite.summary).append("\n");
    }
    return text + "\nExit status: 0 if every case ran or was skipped, 1 if one failed, 2 for a bad "
                  "command line or no usable GPU, 3 for a missed target with --require-targets.";
}

template <typename Value>
CLI::Option* add_list(CLI::App& app, const std::string& name, std::vector<Value>& values,
                      const std::string& help)
{
    CLI::Option* const option = app.add_option(name, values, help);
    return option->delimiter(',')->allow_extra_args(false)->option_text("LIST");
}

void add_custom_options(CLI::App& app, CustomCases& custom)
{
    app.option_defaults()->group(custom_group);
    app.add_option("--pattern", custom.pattern, list_names(pattern_names));
    add_list(app, "--op", custom.operations, list_names(operation_names));
    add_list(app, "--size", custom.sizes,
             "bytes in each operation, such as 100,2MiB (default: 4k)");
    add_list(app, "--window", custom.windows, "operations outstanding (default: 1)")
        ->transform(decimal_between(1, 1 << 20));
    add_list(app, "--memory", custom.memories, list_names(memory_names));
    app.add_option("--target-memory", custom.target_memory, "the target's kind, if it differs");
    app.add_option("--answer-memory", custom.answer_memory,
                   "the answer's kind, with --pattern answered or neighbours");
    add_list(app, "--ranks", custom.ranks, "processes; more than 2 form a ring (default: 2)")
        ->transform(decimal_between(2, max_ranks));
    add_list(app, "--threads", custom.threads, "in each, with a worker each (default: 1)")
        ->transform(decimal_between(1, max_threads));
    app.add_option("--source-offset", custom.source_offset, "bytes past an aligned address")
        ->transform(decimal_between(0, UINT32_MAX));
    app.add_option("--target-offset", custom.target_offset, "likewise")
        ->transform(decimal_between(0, UINT32_MAX));
    app.add_option("--working-set", custom.working_set, "bytes to cycle through");
    app.add_option("--compute-us", custom.compute_us, "CPU time between posting and waiting")
        ->transform(decimal_between(0, 1000000));
    app.add_option("--regions", custom.regions, "other allocations to keep mapped")
        ->transform(decimal_between(0, 1000000));
    app.add_option(
        "--busy", custom.busy,
        "who fills every SM with kernels of 1 ms: none, peer or sender; with decode, the sender "
        "streams a matrix, and a second row gives the time that this loses for each GB");
    app.add_option("--quiet-ms", custom.quiet_ms, "an untimed pause before each lone transfer")
        ->transform(decimal_between(0, 10000));
    app.add_option("--endpoints", custom.endpoints,
                   "to the peer, which scattered blocks take in turn")
        ->transform(decimal_between(1, 4096));
    app.add_option("--kernel-us", custom.kernel_us, "a kernel on every SM before each transfer")
        ->transform(decimal_between(0, 1000000));
    add_list(app, "--polling", custom.pollings, list_names(polling_names) + " (default: spin)");
    app.add_flag("--own-process", custom.own_process, "put or get within the initiator's process");
    app.add_flag("--error-handling", custom.error_handling,
                 "have endpoints handle a peer's failure");
    app.add_flag("--bound", custom.bound, "confine each process to one core");
    app.add_flag("--first-use", custom.first_use, "time the first round of new processes");
    app.add_flag("--p99", custom.p99, "give the 99th percentile of 1,000 or more lone transfers");
}

void add_options(CLI::App& app, Words& words, Options& options)
{
    RunnerSettings& runner = options.runner;
    app.set_version_flag("--version", "ipcx_bench " PACKAGE_VERSION);
    app.add_option("suites", words.suites, "suites to run, or all (default: core)")->delimiter(',');
    app.add_option("--filter", words.filters, "only cases with this in their name; repeatable")
        ->allow_extra_args(false);
    app.add_flag("--list", options.list, "name the cases, and run nothing");
    app.add_flag("--csv", options.csv, "print CSV instead of a table");
    app.add_option("--csv-file", options.csv_path, "also write CSV to this file");
    app.add_flag("--require-targets", options.require_targets, "fail if a target is missed");
    app.add_option("--against", words.rival,
                   "compare with this alone, and drop the targets: " + list_names(rival_names));
    app.add_option("--env", words.settings, "NAME=VALUE for ipcx's processes; repeatable")
        ->allow_extra_args(false);
    app.add_option("--variant", words.variants,
                   "also measure ipcx with 'NAME=VALUE NAME=VALUE'; repeatable")
        ->allow_extra_args(false);
    app.add_flag("--pid-namespace", runner.isolation.pid_namespace,
                 "give each process a pid namespace of its own");
    app.add_flag("--deny-pidfd-getfd", runner.isolation.deny_pidfd_getfd,
                 "make pidfd_getfd fail in each process");
    app.add_flag("--hide-other-gpus", runner.teams.hide_other_gpus,
                 "let each process see only its own GPU, by CUDA_VISIBLE_DEVICES");

    app.option_defaults()->always_capture_default();
    add_list(app, "--devices", runner.teams.devices,
             "the GPU of each rank, such as 0,1 (default: 0)")
        ->transform(decimal_between(0, 1023));
    app.add_option("--repeats", runner.effort.repeats, "samples of each")
        ->transform(decimal_between(1, 1000));
    app.add_option("--sample-ms", words.sample_ms, "a sample's length")
        ->transform(decimal_between(1, 60000));
    app.add_option("--timeout", words.timeout_s, "seconds to wait for any one step")
        ->transform(decimal_between(1, 86400));
    add_custom_options(app, words.custom);
}

bool has_custom_option(const CLI::App& app)
{
    const auto is_given = [](const CLI::Option* option) {
        return option->get_group() == custom_group && option->count() > 0;
    };
    return !app.get_options(is_given).empty();
}

std::vector<Case> select_cases(Words words, bool with_custom)
{
    if (words.suites.empty() && !with_custom) {
        words.suites.emplace_back(all_suites().front().name);
    }
    std::vector<Case> cases;
    const auto add = [&cases](const std::vector<Case>& more) {
        cases.insert(cases.end(), more.begin(), more.end());
    };
    for (const std::string& suite : words.suites) {
        add(suite_cases(suite));
    }
    if (with_custom) {
        add(custom_cases(words.custom));
    }
    if (!words.filters.empty()) {
        filter_cases(cases, words.filters);
    }
    if (!words.rival.empty()) {
        compare_against(cases, words.rival);
    }
    return cases;
}

} // namespace

std::optional<Options> parse_options(int count, const char* const* arguments)
{
    CLI::App app("Measures cuda_ipcx beside UCX's built-in cuda_ipc, and checks the bytes.",
                 "ipcx_bench");
    app.footer(footer());
    Words words;
    Options options;
    add_options(app, words, options);
    try {
        app.parse(count, arguments);
    } catch (const CLI::Success& request) {
        app.exit(request);
        return std::nullopt;
    } catch (const CLI::ParseError& error) {
        throw std::invalid_argument(error.what());
    }
    if (words.sample_ms * 2 > words.timeout_s * 1000) {
        throw std::invalid_argument("--timeout must be at least twice --sample-ms");
    }

    options.cases = select_cases(words, has_custom_option(app));
    options.runner.subjects = ipcx_contenders(words.settings, words.variants);
    options.runner.effort.seconds = words.sample_ms / 1e3;
    options.runner.teams.timeout = std::chrono::seconds(words.timeout_s);
    return options;
}

} // namespace ipcx::bench
