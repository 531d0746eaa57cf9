// On each kind of machine, a job needs no more of the driver with ipcx than without it.
#include "gtest/transport/fixture.h"
#include "gtest/transport/gdrcopy.h"

#include <sstream>

namespace ipcx::test {
namespace {

constexpr int sender = 0;
constexpr int receiver = 1;

struct Machine {
    const char* name;
    int gpus = 2;
    const char* links = "pcie";
    const char* peers = "all";
    const char* hides_other_gpu_by = nullptr; // The variable with which each rank does so.
};

constexpr Machine one_gpu{.name = "OneGpu", .gpus = 1};
constexpr Machine nvlink{.name = "Nvlink", .links = "nvlink"};
constexpr Machine pcie{.name = "Pcie"};
constexpr Machine no_peer_access{.name = "NoPeerAccess", .peers = "0/1"};
constexpr const char* visibility = "CUDA_VISIBLE_DEVICES";
constexpr Machine one_visible_gpu{
    .name = "OneVisibleGpu", .peers = "0/1", .hides_other_gpu_by = visibility};
constexpr Machine hidden_peer{
    .name = "HiddenPeer", .links = "nvlink", .hides_other_gpu_by = visibility};
constexpr Machine shut_out_peer{.name = "ShutOutPeer", .hides_other_gpu_by = "SIMCUDA_SHUT_OUT"};

RunResult run_on(const Machine& machine, bool has_gdrcopy, Environment environment,
                 const std::function<void(Node&)>& body)
{
    environment.insert({{"UCX_TLS", std::nullopt},
                        {"SIMCUDA_DEVICES", std::to_string(machine.gpus)},
                        {"SIMCUDA_LINKS", machine.links},
                        {"SIMCUDA_PEERS", machine.peers}});
    Scenario scenario{.options = with(environment),
                      .makes_own_contexts = true,
                      .allows_other_messages = true,
                      .checks_for_leaks = false};
    if (const char* variable = machine.hides_other_gpu_by) {
        for (const int rank : {sender, receiver}) {
            scenario.options.ranks[rank].environment[variable] =
                std::to_string(variable == visibility ? rank : 1 - rank);
        }
    }
    return run_scenario(scenario, [&](Rank& rank) {
        const PrimaryContext context(
            machine.hides_other_gpu_by != nullptr ? 0 : rank.index() % machine.gpus);
        if (has_gdrcopy) {
            add_gdrcopy();
        }
        Node node(rank);
        body(node);
    });
}

uint64_t calls_of(std::initializer_list<const char*> names)
{
    uint64_t sum = 0;
    for (const char* name : names) {
        sum += simulator::call_count(name);
    }
    return sum;
}

// The stand-in for gdrcopy copies by cuMemcpy.
uint64_t copies()
{
    return calls_of({"cuLaunchKernel", "cuMemcpy", "cuMemcpyAsync", "cuMemcpyBatchAsync",
                     "cuMemcpyDtoDAsync", "cuMemcpyDtoHAsync", "cuMemcpyHtoDAsync",
                     "cuMemcpy2DAsync"});
}

uint64_t exports_and_imports()
{
    return calls_of({"cuIpcGetMemHandle", "cuIpcOpenMemHandle", "cuMemExportToShareableHandle",
                     "cuMemImportFromShareableHandle", "cuMemPoolExportToShareableHandle",
                     "cuMemPoolImportFromShareableHandle", "cuMemPoolImportPointer", "cuMemMap"});
}

void pass(const Node& node, CUdeviceptr address, size_t size)
{
    EXPECT_EQ(node.rank.index() == sender ? node.send(address, size) : node.receive(address, size),
              UCS_OK);
    node.barrier();
}

// Prints the least that `transfer` costs both ranks. The first sets things up, and a failed import
// is tried again after a while. A mapping in the background may also last through several rounds.
void print_cost(const Node& node, const std::string& name, const std::function<void()>& transfer)
{
    uint64_t copied = UINT64_MAX;
    uint64_t shared = UINT64_MAX;
    for (int round = 0; round < 3 || (shared != 0 && round < 20); ++round) {
        if (round >= 3) {
            std::this_thread::sleep_for(5ms);
        }
        const uint64_t copies_before = copies();
        const uint64_t shares_before = exports_and_imports();
        node.rank.barrier(); // With no progress, so that no rank works ahead of its count.
        transfer();
        copied = std::min(copied, sum_of_both(node, copies() - copies_before));
        shared = std::min(shared, sum_of_both(node, exports_and_imports() - shares_before));
    }
    std::cout << "cost copies:" << name << ' ' << copied << '\n'
              << "cost exports_and_imports:" << name << ' ' << shared << '\n';
}

void print_costs(const Node& node, Memory from, Memory to)
{
    constexpr size_t largest = 2 * mib;
    const bool sends = node.rank.index() == sender;
    const std::string pair = std::string(name_of(from)) + "_to_" + name_of(to) + ":";
    Checked buffer(largest, node.rank.index(), sends ? from : to);
    for (const size_t size : {size_t{8}, 16 * kib, 32 * kib, largest}) {
        print_cost(node, pair + "send:" + std::to_string(size),
                   [&] { pass(node, buffer.address(), size); });
    }
    buffer.expect_seed(sender);
    EXPECT_TRUE(buffer.is_as_expected()) << pair;

    std::optional<Remote> remote;
    if (sends) {
        remote.emplace(node);
    } else {
        offer(node, buffer.address(), largest);
    }
    for (const auto& [name, operation] : {std::pair("put", &Remote::put), {"get", &Remote::get}}) {
        print_cost(node, pair + name, [&, call = operation] {
            EXPECT_TRUE(!sends || ((*remote).*call)(buffer.address(), 32 * kib, 0) == UCS_OK);
            node.barrier();
        });
    }
    node.withdraw_offers();
    EXPECT_TRUE(buffer.is_as_expected()) << pair;
}

void print_all_costs(Node& node)
{
    for (const Memory kind : {Memory::legacy, Memory::vmm, Memory::chunked_vmm, Memory::pool,
                              Memory::default_pool, Memory::private_vmm, Memory::managed}) {
        print_costs(node, kind, kind);
    }
    for (const Memory kind :
         {Memory::pinned, Memory::pageable, Memory::managed, Memory::default_pool}) {
        print_costs(node, Memory::legacy, kind);
        print_costs(node, kind, Memory::legacy);
    }
    for (const uint32_t flags : {0U, uint32_t{UCP_OP_ATTR_FLAG_FAST_CMPL}}) {
        for (const Memory kind : {Memory::legacy, Memory::default_pool}) {
            std::cout << "cost sizes_that_are_not_eager:" << name_of(kind) << ':' << flags << ' '
                      << mib - longest_eager_send(node, flags, kind) << '\n';
        }
    }
    // UCP's fragments count. A slot of the proxy's, which is about to be freed, is too small to.
    std::cout << "cost gpu_bytes "
              << sum_of_both(node, simulator::resources().device_bytes) / (32 * mib) << '\n';
}

using Costs = std::map<std::string, uint64_t>;

Costs costs_on(const Machine& machine, bool has_gdrcopy, bool has_ipcx)
{
    // The other engines are chosen by timing, which on simcuda means nothing.
    const RunResult result =
        run_on(machine, has_gdrcopy,
               {{"UCX_CUDA_IPCX_ENABLE", has_ipcx ? "y" : "n"}, {"UCX_CUDA_IPCX_ENGINE", "kernel"}},
               print_all_costs);
    Costs costs;
    std::istringstream output(result.output.at(sender));
    for (std::string word; output >> word;) {
        if (word == "cost" && output >> word) {
            output >> costs[word];
        }
    }
    return costs;
}

class SimulatedMachines : public testing::TestWithParam<std::tuple<Machine, bool>> {};

TEST_P(SimulatedMachines, NeedNoMoreWithIpcx)
{
    SKIP_UNLESS_SIMCUDA();
    const auto& [machine, has_gdrcopy] = GetParam();
    if (has_gdrcopy) {
        SKIP_WITHOUT_REGISTRATION_CACHE(); // UCP would crash, with any transport.
    }
    const Costs without_ipcx = costs_on(machine, has_gdrcopy, false);
    const Costs with_ipcx = costs_on(machine, has_gdrcopy, true);
    ASSERT_TRUE(without_ipcx.contains("gpu_bytes"));
    ASSERT_EQ(with_ipcx.size(), without_ipcx.size());
    for (const auto& [name, cost] : with_ipcx) {
        EXPECT_LE(cost, without_ipcx.at(name)) << name;
    }
}

INSTANTIATE_TEST_SUITE_P(, SimulatedMachines,
                         testing::Combine(testing::Values(one_gpu, nvlink, pcie, no_peer_access,
                                                          one_visible_gpu),
                                          testing::Bool()),
                         [](const auto& test) {
                             return std::get<0>(test.param).name +
                                    std::string(std::get<1>(test.param) ? "WithGdrcopy" : "");
                         });

void expect_messages_copied_by(int copier, const Machine& machine, const Environment& environment)
{
    run_on(machine, false, environment, [&](Node& node) {
        EXPECT_TRUE(pass_message(node, 4 * mib, 1));
        EXPECT_EQ(bytes_moved(), node.rank.index() == copier ? 4 * mib : 0);
        EXPECT_TRUE(get_and_put(node, Memory::legacy, Memory::legacy, mib));
    });
}

TEST(SimulatedLinks, MessagesTakeTheBuiltinsDirectionAndGetsStayDirect)
{
    SKIP_UNLESS_SIMCUDA();
    expect_messages_copied_by(receiver, nvlink, {});
    expect_messages_copied_by(sender, pcie, {});
    expect_messages_copied_by(sender, one_gpu, {});
    // With NVLink the built-in gets whatever this setting says.
    expect_messages_copied_by(receiver, nvlink, {{"UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "off"}});
    expect_messages_copied_by(receiver, pcie, {{"UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on"}});
}

TEST(SimulatedLinks, AWindowOfMediumPutsOverNvlinkTakesFewCalls)
{
    SKIP_UNLESS_SIMCUDA();
    SKIP_IF_POSTS_ARE_SLOW();
    constexpr size_t window = 32;
    constexpr size_t size = 256 * kib;
    run_on(nvlink, false, {}, [](Node& node) {
        Checked buffer(window * size, node.rank.index());
        if (node.rank.index() == sender) {
            const Remote remote(node);
            const auto is_batched = [&] {
                const uint64_t before = copies();
                for (size_t offset = 0; offset < buffer.size(); offset += size) {
                    remote.put_and_forget(buffer.address(offset), size, offset);
                }
                EXPECT_EQ(node.worker.flush(), UCS_OK);
                return copies() - before <= window / 4;
            };
            EXPECT_TRUE(eventually(is_batched));
        } else {
            offer(node, buffer.address(), buffer.size());
        }
        node.barrier();
        buffer.expect_seed(sender);
        EXPECT_TRUE(buffer.is_as_expected());
    });
}

// Rank 0 gets all of rank 1's buffer in blocks that do not lie end to end. Returns its driver
// calls.
uint64_t calls_for_scattered_get(const Node& node, const Remote& remote, Checked& local,
                                 size_t block)
{
    const uint64_t before = copies();
    for (size_t end = local.size(); end != 0; end -= block) {
        remote.get_and_forget(local.address(end - block), block, end - block);
    }
    EXPECT_EQ(node.worker.flush(), UCS_OK);
    local.expect_seed(receiver);
    EXPECT_TRUE(local.is_as_expected());
    return copies() - before;
}

TEST(SimulatedLayouts, AHiddenGpusMemoryOfEveryKindGoesDirectlyAndInBatches)
{
    SKIP_UNLESS_SIMCUDA();
    SKIP_IF_POSTS_ARE_SLOW();
    run_on(hidden_peer, false, {}, [](Node& node) {
        for (const Memory kind : shareable_kinds) {
            Checked buffer(mib, node.rank.index(), kind);
            if (node.rank.index() == sender) {
                const Remote remote(node);
                get_until_direct(remote, buffer.address(), kib);
                EXPECT_TRUE(eventually([&] {
                    return calls_for_scattered_get(node, remote, buffer, 4 * kib) <= 16;
                })) << name_of(kind);
            } else {
                offer(node, buffer.address(), mib);
            }
            node.barrier();
            node.withdraw_offers();
        }
        EXPECT_EQ(counter("fallbacks"), 0);
    });
}

// UCX's emulation takes a copy for each 8 KB. Its pipeline for messages needs no proxy.
TEST(SimulatedLayouts, AGpuOutOfReachIsPutIntoByProxyAndItsMessagesAreStaged)
{
    SKIP_UNLESS_SIMCUDA();
    constexpr size_t size = 16 * mib;
    for (const Machine& machine : {no_peer_access, one_visible_gpu, shut_out_peer}) {
        SCOPED_TRACE(machine.name);
        run_on(machine, false, {}, [](Node& node) {
            for (const Memory kind : {Memory::legacy, Memory::vmm, Memory::pool}) {
                SCOPED_TRACE(name_of(kind));
                const uint64_t by_proxy = counter("proxy_bytes");
                pass_message(node, size, 1, kind, kind);
                EXPECT_EQ(counter("proxy_bytes"), by_proxy);
                const uint64_t before = copies();
                get_and_put(node, kind, kind, size);
                EXPECT_EQ(sum_of_both(node, counter("proxy_bytes") - by_proxy), 2 * size);
                EXPECT_LE(copies() - before, 64);
            }
            EXPECT_NE(sum_of_both(node, counter("fallbacks")), 0);
        });
    }
}

TEST(SimulatedLayouts, AKeyThatIsMappedForOneGpuServesAnotherThatCannotReachIt)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({.options = with({{"SIMCUDA_DEVICES", "2"}, {"SIMCUDA_PEERS", "0/1"}}),
               .checks_for_leaks = false},
              [](Node& node) {
                  for (const Memory kind : shareable_kinds) {
                      if (node.rank.index() == owner) {
                          Checked target(mib, 1, kind);
                          offer(node, target.address(), mib);
                          node.barrier();
                          node.withdraw_offers();
                          target.expect_seed(2);
                          EXPECT_TRUE(target.is_as_expected()) << name_of(kind);
                          continue;
                      }
                      const Remote remote = mapped_remote(node);
                      const PrimaryContext other_gpu(1);
                      EXPECT_EQ(remote.put(Checked(mib, 2).address(), mib), UCS_OK)
                          << name_of(kind);
                      node.barrier();
                  }
              });
}

// UCX 1.19 moves these messages as it does without ipcx.
using SimulatedCosts = FromUcx<20>;

TEST_F(SimulatedCosts, AMessageFromOrIntoManagedOrHostMemoryTakesNoGpuMemory)
{
    SKIP_UNLESS_SIMCUDA();
    run_on(one_gpu, false, {}, [](Node& node) {
        constexpr size_t largest = 16 * mib;
        constexpr std::array kinds{Memory::legacy, Memory::managed, Memory::pinned,
                                   Memory::pageable};
        for (const Memory from : kinds) {
            for (const Memory to : kinds) {
                // Without cma, UCP sends these through the GPU over the built-in too.
                if (from != Memory::legacy && to != Memory::legacy &&
                    !node.worker.has_lane(node.ep(), "cma")) {
                    continue;
                }
                Checked buffer(largest, node.rank.index(), node.rank.index() == sender ? from : to);
                const size_t before = simulator::resources().device_bytes;
                for (const size_t size : {32 * kib, 256 * kib, largest}) {
                    pass(node, buffer.address(), size);
                    // Without a buffer that can be mapped, the proxy takes a slot for a while.
                    const bool may_take_slot = from != Memory::legacy && to != Memory::legacy &&
                                               (from == Memory::managed || to == Memory::managed);
                    EXPECT_TRUE(
                        eventually([&] { return simulator::resources().device_bytes == before; },
                                   may_take_slot ? 10s : 0s))
                        << name_of(from) << " to " << name_of(to) << ", " << size;
                }
                buffer.expect_seed(sender);
                EXPECT_TRUE(buffer.is_as_expected());
            }
        }
    });
}

} // namespace
} // namespace ipcx::test
