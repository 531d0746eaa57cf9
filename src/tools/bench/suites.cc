#include "tools/bench/suites.h"

namespace ipcx::bench {
namespace {

using Cases = std::vector<Case>;
using enum Operation;

constexpr std::array all_operations = {put, get, tag};
constexpr uint32_t scattered_blocks = 65536;
constexpr uint64_t scattered_size = 8 * kib;

// Allows for the noise between two runs of the same thing.
constexpr double no_slower = 0.97;

Target at_least(double ratio)
{
    return {Target::Kind::ratio_at_least, ratio};
}

Case versus(Rival rival, double ratio, const Workload& workload)
{
    return {workload, {{rival, at_least(ratio)}}};
}

Workload stream(Operation operation, uint64_t size, uint32_t window, Memory memory = Memory::device)
{
    return {.operation = operation, .memory = memory, .size = size, .window = window};
}

Workload large_messages(Operation operation, Memory memory = Memory::device)
{
    return stream(operation, 256 * mib, 2, memory);
}

Workload scattered(Operation operation, Pattern pattern = Pattern::scatter)
{
    return {.pattern = pattern,
            .operation = operation,
            .size = scattered_size,
            .window = scattered_blocks};
}

Workload pingpong(uint64_t size, Memory memory = Memory::device)
{
    return {.pattern = Pattern::pingpong, .operation = tag, .memory = memory, .size = size};
}

Comparison versus_own_device_memory(Operation operation, Target target)
{
    return {Rival::ipcx, target, large_messages(operation), "ipcx, device"};
}

Target rate_at_least(const Workload& workload, double bytes_per_second)
{
    return {Target::Kind::value_at_most, static_cast<double>(workload.size) / bytes_per_second};
}

Cases core()
{
    // It needs processes that have done nothing yet, so it comes first.
    Cases cases = {{.workload = stream(put, 64 * kib, 32),
                    .comparisons = {{Rival::builtin}},
                    .measure = Measure::footprint}};
    for (const Operation operation : {put, get}) {
        cases.push_back(versus(Rival::builtin, 10, stream(operation, 4 * kib, 32)));
        cases.push_back(versus(Rival::builtin, 10, stream(operation, 64 * kib, 32)));
    }
    cases.push_back(versus(Rival::builtin, 4, stream(tag, 4 * kib, 32)));
    cases.push_back(versus(Rival::builtin, 12, scattered(put)));
    cases.push_back(versus(Rival::builtin, 12, scattered(get)));
    for (const Operation operation : all_operations) {
        cases.push_back(versus(Rival::builtin, no_slower, large_messages(operation)));
    }
    for (const Operation operation : all_operations) {
        for (const uint64_t size : {uint64_t{1}, 4 * kib, 64 * kib, mib, 16 * mib, gib}) {
            cases.push_back(versus(Rival::builtin, no_slower, stream(operation, size, 1)));
        }
    }
    // About as long as the copy on an H100, where a lack of overlap shows most.
    for (const Operation operation : {put, get}) {
        cases.push_back(versus(Rival::builtin, no_slower,
                               {.operation = operation, .size = 256 * mib, .compute_us = 200}));
    }
    return cases;
}

Cases memory()
{
    Cases cases;
    for (const Memory kind : {Memory::vmm, Memory::chunked_vmm, Memory::pool}) {
        for (const Operation operation : all_operations) {
            cases.push_back({large_messages(operation, kind),
                             {versus_own_device_memory(operation, at_least(0.9)),
                              {Rival::builtin, at_least(no_slower)}}});
        }
    }
    return cases;
}

Cases unshareable()
{
    Cases cases;
    for (const Operation operation : all_operations) {
        for (const Memory kind : {Memory::default_pool, Memory::private_vmm}) {
            const Workload both = stream(operation, 256 * mib, 1, kind);
            cases.push_back(
                {both,
                 {{Rival::pipelined, rate_at_least(both, operation == tag ? 200e9 : 100e9)}}});
        }
        for (const bool is_source : {true, false}) {
            Workload one =
                large_messages(operation, is_source ? Memory::default_pool : Memory::device);
            one.target_memory = is_source ? Memory::device : Memory::default_pool;
            // A put or get of the default pool's memory goes by proxy, which takes two copies.
            const bool is_by_proxy = operation == (is_source ? get : put);
            cases.push_back(
                {one,
                 {versus_own_device_memory(operation, is_by_proxy ? rate_at_least(one, 200e9)
                                                                  : at_least(0.5))}});
        }
        for (const auto& [size, window] :
             {std::pair{4 * kib, 1U}, {4 * kib, 32U}, {64 * kib, 1U}, {mib, 1U}, {16 * mib, 1U}}) {
            cases.push_back(versus(Rival::builtin, no_slower,
                                   stream(operation, size, window, Memory::default_pool)));
        }
        // Parts of a large allocation.
        for (const uint64_t size : {16 * kib, 256 * kib, 2 * mib}) {
            Workload part = stream(operation, size, 1, Memory::default_pool);
            part.working_set = 64 * mib;
            cases.push_back(versus(Rival::builtin, no_slower, part));
        }
        cases.push_back(
            versus(Rival::builtin, no_slower, stream(operation, 8 * mib, 1, Memory::managed)));
    }
    for (const uint64_t size : {16 * kib, mib}) {
        cases.push_back(versus(Rival::builtin, no_slower, pingpong(size, Memory::default_pool)));
    }
    return cases;
}

// The target's memory cannot be mapped, and the processes are set up as MPI and UCXX set them up.
Cases proxy()
{
    const auto lone = [](Operation operation, uint64_t size, Memory source, Memory target) {
        Workload workload = stream(operation, size, 1, source);
        workload.target_memory = target;
        return workload;
    };
    const auto bound = [](Workload workload) {
        workload.bound = true;
        return workload;
    };
    const auto handling_errors = [](Workload workload) {
        workload.error_handling = true;
        return workload;
    };
    using enum Memory;
    Workload beside_kernels = lone(put, 8, host, device);
    beside_kernels.busy = Busy::peer;
    Workload after_quiet = lone(put, 4 * kib, device, host);
    after_quiet.quiet_ms = 300;
    const Workload many_endpoints{
        .pattern = Pattern::scatter, .target_memory = host, .window = 256, .endpoints = 256};
    return {versus(Rival::builtin, 1, bound(lone(put, 4 * kib, device, host))),
            versus(Rival::builtin, 1, lone(put, 4 * kib, device, host)),
            versus(Rival::builtin, 1, after_quiet),
            versus(Rival::builtin, 2, many_endpoints),
            versus(Rival::builtin, 0.9, bound({.pattern = Pattern::fresh, .size = 64 * mib})),
            versus(Rival::builtin, 1.4, bound(stream(tag, 16 * mib, 1, default_pool))),
            versus(Rival::builtin, 20, handling_errors(stream(tag, mib, 1, default_pool))),
            versus(Rival::builtin, 20, handling_errors(lone(tag, 8 * mib, pinned, device))),
            versus(Rival::builtin, 0.5, beside_kernels)};
}

Cases containers()
{
    Cases cases;
    for (const Isolation isolation :
         {Isolation{.pid_namespace = true}, {.deny_pidfd_getfd = true}}) {
        for (const Memory kind : {Memory::vmm, Memory::chunked_vmm, Memory::pool, Memory::device}) {
            for (const Operation operation : all_operations) {
                // Between equal pids, cudaMalloc memory is copied by its owner.
                const Target target = kind == Memory::device && isolation.pid_namespace
                                          ? rate_at_least(large_messages(operation), 100e9)
                                          : at_least(0.9);
                cases.push_back({.workload = large_messages(operation, kind),
                                 .comparisons = {versus_own_device_memory(operation, target)},
                                 .isolation = isolation});
            }
        }
    }
    return cases;
}

Cases lifetime()
{
    using enum Target::Kind;
    const auto with_regions = [](uint32_t regions) {
        return Workload{.operation = tag, .size = 64 * kib, .window = 32, .regions = regions};
    };
    const auto reclaim = [](Memory kind) {
        return Workload{.pattern = Pattern::reclaim, .memory = kind, .size = 256 * mib};
    };
    const Comparison back_soon = {Rival::none, {value_at_most, 0.1}};

    Cases cases;
    for (const uint64_t size : {64 * kib, 16 * mib}) {
        cases.push_back({{.pattern = Pattern::fresh, .operation = tag, .size = size},
                         {{Rival::builtin, {cost_at_most, 1.05}}}});
    }
    cases.push_back({{.pattern = Pattern::free}, {{Rival::builtin, {extra_at_most, 1e-6}}}});
    cases.push_back({reclaim(Memory::vmm), {back_soon}});
    cases.push_back({reclaim(Memory::device), {back_soon}, {"UCX_CUDA_IPCX_RECLAIM_THRESH=0"}});
    cases.push_back({with_regions(10000),
                     {{Rival::ipcx, {cost_at_most, 1.2}, with_regions(10), "ipcx, 10 regions"}}});
    return cases;
}

Cases shared()
{
    Cases cases;
    for (const uint64_t size : {uint64_t{2}, uint64_t{8}, uint64_t{256}, 4 * kib}) {
        cases.push_back(versus(Rival::builtin, 5, pingpong(size)));
    }
    for (const uint64_t size : {8 * kib, 64 * kib}) {
        cases.push_back(versus(Rival::builtin, 7, pingpong(size)));
    }
    cases.push_back(versus(Rival::builtin, 2.4, pingpong(mib)));
    for (const Busy busy : {Busy::peer, Busy::sender}) {
        for (const Operation operation : {put, get}) {
            cases.push_back(versus(Rival::builtin, busy == Busy::peer ? 50 : no_slower,
                                   {.operation = operation, .busy = busy, .size = 64 * kib}));
        }
    }
    for (const uint32_t ranks : {2, 4}) {
        cases.push_back(
            versus(Rival::builtin, 1,
                   {.pattern = Pattern::halo, .operation = tag, .size = 16 * kib, .ranks = ranks}));
    }
    return cases;
}

Cases peak()
{
    Cases cases = {
        versus(Rival::builtin, 15, stream(put, 4 * kib, 32)),
        versus(Rival::builtin, 15, stream(get, 4 * kib, 32)),
        versus(Rival::builtin, 4.5, stream(tag, 4 * kib, 32)),
        versus(Rival::builtin, 25, scattered(put)),
        versus(Rival::builtin, 25, scattered(get)),
        versus(Rival::builtin, 100, scattered(put, Pattern::sgl)),
    };
    // Several times the L2 cache of any GPU.
    for (const uint64_t size : {64 * kib, mib, 16 * mib}) {
        cases.push_back(versus(Rival::builtin, no_slower,
                               {.size = size, .window = 32, .working_set = 512 * mib}));
    }
    return cases;
}

Cases sweep()
{
    Cases cases;
    for (const Operation operation : all_operations) {
        for (const uint32_t window : {1, 32}) {
            for (const uint64_t size : {uint64_t{1}, uint64_t{64}, kib, 16 * kib, 256 * kib, mib,
                                        4 * mib, 16 * mib, 128 * mib, gib}) {
                if (size * window <= gib) {
                    cases.push_back(
                        versus(Rival::best, no_slower, stream(operation, size, window)));
                }
            }
        }
    }
    return cases;
}

Cases shapes()
{
    Cases cases;
    for (const Operation operation : all_operations) {
        for (const uint64_t size : {4 * kib + 3, mib + 3, 64 * mib + 3}) {
            cases.push_back(versus(Rival::best, no_slower,
                                   {.operation = operation,
                                    .size = size,
                                    .window = size < 64 * mib ? 32U : 1U,
                                    .source_offset = 1,
                                    .target_offset = 6}));
        }
        for (const uint32_t window : {2, 8, 256}) {
            cases.push_back(versus(Rival::best, no_slower, stream(operation, 64 * kib, window)));
        }
    }
    return cases;
}

Cases scale()
{
    Cases cases;
    for (uint32_t Workload::*const dimension : {&Workload::ranks, &Workload::threads}) {
        for (const uint32_t count : {4, 8}) {
            for (Workload workload :
                 {stream(put, 4 * kib, 32), stream(tag, 64 * kib, 1), stream(tag, 4 * mib, 4)}) {
                workload.*dimension = count;
                cases.push_back(versus(Rival::best, no_slower, workload));
            }
        }
    }
    return cases;
}

Cases host()
{
    Cases cases;
    for (const Workload& workload :
         {pingpong(8, Memory::host), stream(tag, 8, 32, Memory::host),
          stream(tag, 64 * kib, 32, Memory::host), stream(tag, 4 * mib, 4, Memory::host),
          stream(put, 4 * kib, 32, Memory::host)}) {
        cases.push_back(versus(Rival::builtin, 0.98, workload));
    }
    return cases;
}

Cases floors()
{
    Cases cases;
    // UCP reads host memory with a system call, so get has no floor of its own.
    for (const Operation operation : {put, tag}) {
        cases.push_back(
            {stream(operation, 4 * kib, 32),
             {{Rival::builtin, {}, stream(operation, 8, 32, Memory::shared_host), "UCP alone"}}});
    }
    for (const Workload& workload :
         {stream(put, 4 * kib, 1), stream(put, 4 * kib, 32), stream(put, 64 * kib, 32),
          stream(put, mib, 1), large_messages(put), scattered(put)}) {
        Workload copy = workload;
        copy.pattern = Pattern::copy;
        cases.push_back({workload, {{Rival::builtin, {}, copy, "one driver copy"}}});
    }
    return cases;
}

Cases tensors()
{
    const auto of = [](Pattern pattern, Memory kind, uint64_t size, uint32_t count) {
        return versus(Rival::builtin, pattern == Pattern::release ? 0.9 : 1,
                      {.pattern = pattern,
                       .operation = tag,
                       .memory = kind,
                       .target_memory = Memory::device,
                       .size = size,
                       .window = count,
                       // A second round would time the closing of the first one's mappings.
                       .first_use = kind == Memory::device});
    };
    return {of(Pattern::tensors, Memory::device, 16 * kib, 50000),
            of(Pattern::release, Memory::device, 16 * kib, 50000),
            of(Pattern::tensors, Memory::chunked_vmm, 8 * mib, 40),
            of(Pattern::growing, Memory::chunked_vmm, 20 * mib, 16)};
}

Cases offload()
{
    // The initiator has the host memory.
    const auto with_host = [](Memory kind, Workload workload) {
        workload.memory = workload.operation == get ? Memory::device : kind;
        workload.target_memory = workload.operation == get ? kind : Memory::device;
        return workload;
    };
    Cases cases;
    for (const Operation operation : {put, get}) {
        for (const bool own_process : {false, true}) {
            const Workload blocks{.pattern = Pattern::scatter,
                                  .operation = operation,
                                  .size = 32 * kib,
                                  .window = 8192,
                                  .own_process = own_process};
            Workload with_targets_host = with_host(Memory::pinned, blocks);
            std::swap(with_targets_host.memory, *with_targets_host.target_memory);
            for (const Workload& workload :
                 {with_host(Memory::pinned, blocks), with_targets_host}) {
                cases.push_back({workload, {{Rival::pipelined, rate_at_least(workload, 35e9)}}});
            }
        }
        Workload within = scattered(operation);
        within.own_process = true;
        cases.push_back(
            {within, {{Rival::ipcx, at_least(0.9), scattered(operation), "ipcx, two processes"}}});
        const Workload pageable = with_host(Memory::host, stream(operation, 256 * mib, 1));
        Workload copy = pageable;
        copy.pattern = Pattern::copy;
        cases.push_back({pageable, {{Rival::builtin, at_least(0.8), copy, "one driver copy"}}});
    }
    for (const Memory kind : {Memory::pinned, Memory::host}) {
        for (const uint64_t size : {16 * kib, mib, 16 * mib}) {
            cases.push_back(
                versus(Rival::builtin, no_slower, with_host(kind, stream(tag, size, 1))));
        }
    }
    return cases;
}

// Pinned host memory is the link that one GPU has. The rival is the driver's own batch call.
Cases links()
{
    Cases cases;
    for (const Busy busy : {Busy::none, Busy::decode}) {
        for (const uint64_t size : {4 * kib, 32 * kib, 128 * kib}) {
            for (const Operation operation : {put, get}) {
                const Workload blocks{.pattern = Pattern::scatter,
                                      .operation = operation,
                                      .memory = operation == put ? Memory::pinned : Memory::device,
                                      .target_memory =
                                          operation == put ? Memory::device : Memory::pinned,
                                      .busy = busy,
                                      .size = size,
                                      .window = static_cast<uint32_t>(64 * mib / size),
                                      .own_process = true};
                Workload by_driver = blocks;
                by_driver.pattern = Pattern::batch;
                const bool is_short = size == 4 * kib;
                const double rate = busy == Busy::none ? 31e9 : is_short ? 22e9 : 32e9;
                cases.push_back(
                    {.workload = blocks,
                     .comparisons = {{Rival::same_settings, rate_at_least(blocks, rate), by_driver,
                                      "the batch call"}},
                     .loss_target = {Target::Kind::value_at_most, is_short ? 2e-3 : 1e-3}});
            }
        }
    }
    return cases;
}

Cases programs()
{
    const auto alltoall = [](uint32_t ranks) {
        return Workload{
            .pattern = Pattern::alltoall, .operation = tag, .size = 4 * mib, .ranks = ranks};
    };
    const auto answered = [](Memory kind) {
        return Workload{
            .pattern = Pattern::answered, .operation = tag, .answer_memory = kind, .window = 64};
    };
    const auto first = [](Workload workload) {
        workload.first_use = true;
        return workload;
    };
    const Workload fenced = {.pattern = Pattern::fenced, .window = 32};

    // First uses come first: their last processes serve the cases that follow.
    Cases cases = {
        versus(Rival::builtin, 30, first(scattered(put))),
        versus(Rival::builtin, 30, first(scattered(get))),
        versus(Rival::builtin, 0.9, first(alltoall(3))),
        versus(Rival::builtin, 6, answered(Memory::host)),
        versus(Rival::builtin, 1.8, answered(Memory::device)),
        versus(Rival::builtin, 1, stream(put, 8, 32)),
        versus(Rival::builtin, 2, fenced),
        {.workload = fenced,
         .comparisons = {{Rival::builtin, at_least(2)}},
         .common_settings = {"UCX_FENCE_MODE=weak"}},
        versus(Rival::builtin, no_slower,
               {.operation = tag, .target_memory = Memory::host_vmm, .size = 16 * mib}),
        versus(Rival::builtin, 0.9, {.polling = Polling::sleep, .p99 = true}),
        versus(Rival::builtin, no_slower, {.size = 64 * kib, .kernel_us = 30}),
    };
    for (const Operation operation : {get, put}) {
        for (const uint32_t blocks : {200, 1000}) {
            const auto with = [&](Polling polling) {
                return Workload{.pattern = Pattern::scatter,
                                .operation = operation,
                                .polling = polling,
                                .size = 32 * kib,
                                .window = blocks};
            };
            cases.push_back(
                {with(Polling::thread),
                 {{Rival::ipcx, at_least(0.5), with(Polling::locked), "ipcx, no thread"}}});
        }
    }
    for (const uint32_t ranks : {3, 24}) {
        cases.push_back(versus(Rival::builtin, no_slower, alltoall(ranks)));
    }
    return cases;
}

// GPU messages go one way and the answer is in host memory, so the figures hold no time slice.
Cases messages()
{
    const auto answered = [](uint64_t size, uint32_t window) {
        return Workload{
            .pattern = Pattern::answered, .operation = tag, .size = size, .window = window};
    };
    Cases cases;
    for (const bool gets : {false, true}) {
        const auto add = [&](const Workload& workload, double with_puts, double with_gets) {
            cases.push_back(versus(Rival::same_settings, gets ? with_gets : with_puts, workload));
            cases.back().common_settings = {std::string("UCX_CUDA_IPC_ENABLE_GET_ZCOPY=") +
                                            (gets ? "on" : "off")};
        };
        for (const uint64_t size : {16 * kib, 256 * kib, 4 * mib}) {
            add(answered(size, 1), 1, 1);
        }
        add(answered(128 * kib, face_count), 2.2, 2.5);
        add({.pattern = Pattern::neighbours, .operation = tag, .size = 128 * kib}, 4, 5);
        add(answered(4 * kib, 64), 6, 8);
    }
    return cases;
}

Cases idle()
{
    const Case by_default = {.workload = {.pattern = Pattern::free},
                             .comparisons = {{Rival::same_settings}},
                             .measure = Measure::idleness};
    Case left_out = by_default;
    left_out.common_settings = {"UCX_TLS=tcp,self"};
    return {by_default, left_out};
}

constexpr std::array<Suite, 19> suites = {{
    {"core", "windows, scattered blocks, lone transfers and a worker's memory", core},
    {"memory", "VMM ranges and exportable pools", memory},
    {"unshareable", "memory that cannot be exported", unshareable},
    {"proxy", "memory that its owner copies, with bound processes and error handling", proxy},
    {"containers", "in pid namespaces, and with pidfd_getfd denied", containers},
    {"lifetime", "new allocations, frees, reclaim and a full cache", lifetime},
    {"shared", "a shared or busy GPU: ping-pong, running kernels, halo exchange", shared},
    {"peak", "the highest targets, scatter-gather put, working sets beyond L2", peak},
    {"sweep", "1 B to 1 GiB, against the better of the built-in and host staging", sweep},
    {"shapes", "odd sizes, alignments and windows, against the same", shapes},
    {"scale", "up to 8 ranks and 8 threads, against the same", scale},
    {"host", "host memory, with the plugin and without", host},
    {"floors", "UCP's own cost, and one driver copy of the same bytes", floors},
    {"programs", "as MPI and NIXL use UCP: first use, fences, sleep, all-to-all", programs},
    {"tensors", "many new tensors, each sent once, and their frees", tensors},
    {"offload", "between host memory and a GPU, in two processes and in one", offload},
    {"links", "blocks between host and GPU: their rate, and what a decoding loop loses", links},
    {"messages", "GPU messages in one direction, as with a GPU for each rank", messages},
    {"idle", "start-up, CPU time and exit of a process that moves no GPU data", idle},
}};

} // namespace

std::span<const Suite> all_suites()
{
    return suites;
}

} // namespace ipcx::bench
