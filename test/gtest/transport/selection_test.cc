// Which transport a job gets, by its settings and by who has the plugin.
#include "gtest/transport/fixture.h"

#include <sys/mount.h>

#include <filesystem>
#include <fstream>

namespace ipcx::test {
namespace {

enum class Carrier { ipcx, builtin, staging };

// UCX's own transport leaves mappings and contexts behind, so here nothing looks for leaks.
RunResult expect_carrier(Carrier carrier, RunOptions options, const char* own_list = nullptr)
{
    options.environment.try_emplace("UCX_TLS", std::nullopt);
    return run_scenario(
        {.options = options, .allows_other_messages = true, .checks_for_leaks = false},
        [&](Rank& rank) {
            const Node node(rank, {.transports = own_list});
            EXPECT_EQ(pass_message(node, mib, 1), carrier == Carrier::ipcx);
            EXPECT_EQ(get_and_put(node, Memory::legacy, Memory::legacy, 100 * kib),
                      carrier == Carrier::ipcx);
            const bool has_ipc_lane = node.worker.has_lane(node.ep(), "cuda_ipc") ||
                                      node.worker.has_lane(node.ep(), "cuda_ipcx");
            EXPECT_EQ(has_ipc_lane, carrier != Carrier::staging);
            if (carrier != Carrier::ipcx) {
                EXPECT_EQ(bytes_moved(), 0);
            }
        });
}

void expect_quiet(const RunResult& result)
{
    for (const std::string& output : result.output) {
        EXPECT_EQ(output, "");
    }
}

TEST(Selection, UcxTlsSelectsOrExcludesIt)
{
    using Case = std::pair<const char*, Carrier>;
    for (const auto& [transports, carrier] :
         {Case{"^cuda_ipcx", Carrier::builtin}, Case{"sm,tcp,cuda", Carrier::ipcx},
          Case{"cuda_ipc,cuda_copy,tcp", Carrier::ipcx}, Case{"sm,cuda_copy", Carrier::staging},
          Case{"^cuda_ipc", Carrier::staging}, Case{"sm,tcp,cuda,cuda_ipcx", Carrier::ipcx}}) {
        SCOPED_TRACE(transports);
        expect_quiet(expect_carrier(carrier, with({{"UCX_TLS", transports}})));
    }
}

TEST(Selection, ItTakesTheLaneWholeAndTheBuiltinMapsNothing)
{
    run_nodes({.options = messages_are_got}, [](Node& node) {
        EXPECT_FALSE(node.worker.has_lane(node.ep(), "cuda_ipc"));
        EXPECT_TRUE(pass_message(node, 32 * mib, 1));
        EXPECT_TRUE(get_and_put(node, Memory::legacy, Memory::legacy, 32 * mib));
        if (on_simcuda()) {
            EXPECT_EQ(simulator::call_count("cuIpcOpenMemHandle"), 1);
        }
    });
}

// With this setting UCP takes a lane for each transport, unless another is four times as fast.
TEST(Selection, ConnectingAllToAllLeavesTheBuiltinNoLane)
{
    run_nodes({.options = with({{"UCX_CONNECT_ALL_TO_ALL", "y"}})}, [](Node& node) {
        EXPECT_TRUE(pass_message(node, 4 * mib, 1));
        EXPECT_TRUE(get_and_put(node, Memory::legacy, Memory::legacy, 4 * mib));
    });
}

TEST(Selection, TransfersThatAreStripedOverBothTransportsArrive)
{
    for (const char* get : {"on", "off"}) {
        const RunOptions options = with({{"UCX_CONNECT_ALL_TO_ALL", "y"},
                                         {"UCX_MULTI_LANE_MAX_RATIO", "100000"},
                                         {"UCX_MAX_RMA_RAILS", "4"},
                                         {"UCX_MAX_RNDV_RAILS", "4"},
                                         {"UCX_CUDA_IPC_ENABLE_GET_ZCOPY", get}});
        run_nodes({.options = options}, [](Node& node) {
            ASSERT_TRUE(node.worker.has_lane(node.ep(), "cuda_ipc"));
            for (const Memory kind : shareable_kinds) {
                // Before UCX 1.21 ipcx lends the built-in no mappings.
                const bool is_striped = kind == Memory::legacy || minor_of_ucx() >= 21;
                EXPECT_NE(pass_message(node, 4 * mib, 1, kind, kind), is_striped) << name_of(kind);
                get_and_put(node, Memory::legacy, kind, 4 * mib);
            }
        });
    }
}

TEST(Selection, EnableOffAndABadSettingLeaveTheJobToTheBuiltin)
{
    expect_quiet(expect_carrier(Carrier::builtin, with({{"UCX_CUDA_IPCX_ENABLE", "OFF"},
                                                        {"UCX_CUDA_IPCX_REPLACE_BUILTIN", "y"},
                                                        {"UCX_CUDA_IPCX_STATS", "y"}})));
    for (const char* replace : {"n", "y"}) {
        for (const auto& [name, message] :
             {std::pair("CACHE_MAX_SIZE",
                        "Invalid value for CACHE_MAX_SIZE: 'x'. Expected: auto, inf, or a size"),
              {"FAILURE", "staying out: correct"}}) {
            const RunOptions options = with({{std::string("UCX_CUDA_IPCX_") + name, "x"},
                                             {"UCX_CUDA_IPCX_REPLACE_BUILTIN", replace}});
            for (const std::string& output : expect_carrier(Carrier::builtin, options).output) {
                EXPECT_EQ(count_of(output, message), 1) << output;
            }
        }
    }
}

TEST(Selection, ALimitOnEndpointsChangesNothing)
{
    expect_quiet(expect_carrier(Carrier::ipcx, with({{"UCX_CUDA_IPCX_MAX_NUM_EPS", "0"}})));
}

// The first list is Dask's.
TEST(Selection, AProgramsOwnListSelectsOrExcludesIt)
{
    using Case = std::pair<const char*, Carrier>;
    for (const auto& [transports, carrier] :
         {Case{"tcp,cuda_copy,cuda_ipc", Carrier::ipcx}, Case{"sm,tcp,cuda", Carrier::ipcx},
          Case{"sm,tcp,cuda_copy,cuda_ipcx", Carrier::ipcx}, Case{"^cuda_ipcx", Carrier::builtin},
          Case{"^cuda_ipc,cuda_ipcx", Carrier::staging}, Case{"sm,cuda_copy", Carrier::staging}}) {
        SCOPED_TRACE(transports);
        expect_quiet(expect_carrier(carrier, {}, transports));
    }
}

// In sleep mode vLLM excludes the built-in, which would keep a sleeping peer's pages. ipcx keeps
// none.
TEST(Selection, AProgramThatExcludesTheBuiltinKeepsIpcx)
{
    expect_quiet(expect_carrier(Carrier::ipcx, {}, "^cuda_ipc"));
}

TEST(Selection, EachContextHasItsOwnList)
{
    run_scenario({.options = with({{"UCX_TLS", std::nullopt}})}, [](Rank& rank) {
        const Node without(rank, {.transports = "sm,cuda_copy"});
        const Node listing(rank, {.transports = "sm,cuda"});
        const Node excluding(rank, {.transports = "^cuda_ipcx"});
        const Node plain(rank);
        for (const Node* node : {&listing, &plain}) {
            EXPECT_TRUE(pass_message(*node, mib, 1));
        }
        for (const Node* node : {&without, &excluding}) {
            EXPECT_FALSE(node->worker.has_lane(node->ep(), "cuda_ipcx"));
        }
    });
}

TEST(Selection, ReplacingTheBuiltinServesOldJobScripts)
{
    for (const char* transports : {"sm,tcp,cuda", "sm,tcp,cuda_copy,cuda_ipc", "all"}) {
        SCOPED_TRACE(transports);
        expect_quiet(
            expect_carrier(Carrier::ipcx, with({{"UCX_TLS", transports},
                                                {"UCX_CUDA_IPCX_REPLACE_BUILTIN", "y"},
                                                {"UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on"}})));
    }
}

TEST(Selection, ReplacingTheBuiltinLeavesItNoMemoryDomain)
{
    for (const bool replaces : {false, true}) {
        const RunOptions options = with({{"UCX_CUDA_IPCX_REPLACE_BUILTIN", replaces ? "y" : "n"}});
        run_scenario({.ranks = 1, .options = options}, [&](Rank&) {
            const UcpContext context;
            uct_component_attr_t attributes{};
            attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
            EXPECT_EQ(uct_component_query(component_named("cuda_ipc"), &attributes), UCS_OK);
            EXPECT_EQ(attributes.md_resource_count, replaces ? 0 : 1);
        });
    }
}

RunOptions mixed(const Environment& first, const Environment& second)
{
    return {.ranks = {{0, {first}}, {1, {second}}}};
}

const Environment naming_the_builtin{{"UCX_TLS", "sm,tcp,cuda"}};

TEST(Selection, AListThatNamesOnlyTheBuiltinReachesAPeerWithNoList)
{
    expect_quiet(expect_carrier(Carrier::ipcx, mixed(naming_the_builtin, {})));
}

TEST(Selection, JobsInWhichTheRanksDifferMoveTheRightBytes)
{
    const Environment without_plugin{{"UCX_MODULES", "^ipcx"}};
    const Environment replacing{{"UCX_CUDA_IPCX_REPLACE_BUILTIN", "y"}};
    expect_quiet(expect_carrier(Carrier::builtin, mixed({}, without_plugin)));
    expect_quiet(expect_carrier(Carrier::staging, mixed(without_plugin, replacing)));
    expect_quiet(expect_carrier(Carrier::ipcx, mixed(replacing, {})));
    expect_quiet(expect_carrier(Carrier::builtin, mixed(naming_the_builtin, without_plugin)));
    expect_quiet(
        expect_carrier(Carrier::builtin, mixed(naming_the_builtin, {{"UCX_TLS", "^cuda_ipcx"}})));
}

// Gives this process its own view of the file system.
void enter_mount_namespace()
{
    if (unshare(CLONE_NEWNS) != 0 ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) {
        skip_test("mount namespaces are not permitted");
    }
}

TEST(Selection, ReplacingTheBuiltinWarnsOnAHostWithMultiNodeNvlink)
{
    SKIP_UNLESS_SIMCUDA();
    run_scenario(
        {.ranks = 1,
         .options = with({{"UCX_CUDA_IPCX_REPLACE_BUILTIN", "y"}, {"UCX_TLS", "tcp,cuda"}}),
         .messages = {"gives up multi-node NVLink"}},
        [](Rank&) {
            enter_mount_namespace();
            ASSERT_EQ(mount("tmpfs", "/dev", "tmpfs", 0, nullptr), 0);
            std::filesystem::create_directory("/dev/nvidia-caps-imex-channels");
            std::ofstream("/dev/nvidia-caps-imex-channels/channel0").put('\n');
            std::filesystem::create_directory("/dev/shm");
            const UcpContext context;
        });
}

} // namespace
} // namespace ipcx::test
