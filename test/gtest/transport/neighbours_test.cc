// What ipcx does to UCX's other transports: their lanes stay, and it lands eager messages.
#include "gtest/transport/fixture.h"
#include "gtest/transport/gdrcopy.h"

#include "uct/host_lane.h"

namespace ipcx::test {
namespace {

// The transport of each lane but those for CUDA IPC, and whether it carries zero-copy transfers.
std::string other_lanes_of(ucp_ep_h ep)
{
    std::string text(64 * kib, 0);
    FILE* const stream = fmemopen(text.data(), text.size(), "w");
    ucp_ep_print_info(ep, stream);
    EXPECT_EQ(std::fclose(stream), 0);
    std::istringstream lines(text);
    std::string lanes;
    for (std::string line; std::getline(lines, line);) {
        if (count_of(line, " lane[") != 0 && count_of(line, "cuda_ipc") == 0) {
            line.erase(0, line.find(':', line.find(':') + 1) + 1);
            lanes += line.substr(0, line.find('/')) + (count_of(line, " rma_bw") != 0 ? "+ " : " ");
        }
    }
    EXPECT_NE(lanes, "");
    return lanes;
}

void expect_the_same_lanes(RunOptions options)
{
    const auto lanes = [&](bool handles_errors, const char* enable) {
        options.environment["UCX_CUDA_IPCX_ENABLE"] = enable;
        const Scenario scenario{.options = options, .checks_for_leaks = false};
        return run_nodes(scenario, {.error_handling = handles_errors},
                         [&](Node& node) {
                             std::cout << other_lanes_of(node.ep());
                             get_and_put(node, Memory::legacy, Memory::pageable, mib);
                             EXPECT_EQ(sum_of_both(node, counter("proxy_bytes")),
                                       *enable == 'y' ? 2 * mib : 0);
                             EXPECT_FALSE(get_and_put(node, Memory::pageable, Memory::pinned, mib));
                             // Where TCP has a zero-copy lane, the built-in too carries these in
                             // GPU fragments.
                             EXPECT_TRUE(
                                 !pass_message(node, mib, 1, Memory::pageable, Memory::pinned) ||
                                 other_lanes_of(node.ep()) == "tcp+ ");
                         })
            .output;
    };
    for (const bool handles_errors : {false, true}) {
        const auto without = lanes(handles_errors, "n");
        EXPECT_EQ(lanes(handles_errors, "y"), without) << "error handling " << handles_errors;
    }
}

TEST(Lanes, ThoseForHostMemoryStayAndIpcxsIsAmongThem)
{
    expect_the_same_lanes({});
}

TEST(Lanes, ThoseForHostMemoryStayWithoutCma)
{
    expect_the_same_lanes(with({{"UCX_TLS", "^cma"}}));
}

TEST(Lanes, ThoseForHostMemoryStayOverTcp)
{
    expect_the_same_lanes(with({{"UCX_TLS", "tcp,cuda"}}));
}

TEST(Lanes, ThoseForHostMemoryStayAsNixlHasThem)
{
    expect_the_same_lanes(with({{"UCX_RNDV_THRESH", "inf"}}));
}

TEST(Lanes, ThoseForHostMemoryStayAsNixlHasThemInPods)
{
    RunOptions options = with({{"UCX_RNDV_THRESH", "inf"}, {"UCX_TLS", "^posix,sysv"}});
    options.pid_namespaces = true;
    expect_the_same_lanes(options);
}

// As a NIC that is far from the GPU, or close to it, and comes before or after cuda_copy.
TEST(Lanes, IpcxClaimsNoMoreThanUcpCreditsANetworkWith)
{
    constexpr ucs_sys_device_t gpu = 1;
    constexpr ucs_sys_device_t far_nic = 2;
    ucx.ucs_topo_get_distance = [](ucs_sys_device_t one, ucs_sys_device_t other,
                                   ucs_sys_dev_distance_t* distance) {
        distance->bandwidth = one == far_nic && other == gpu ? 3e8 : 1e18;
        return UCS_OK;
    };
    uct_iface_t network{};
    network.ops.iface_query = [](uct_iface_h, uct_iface_attr_t* attributes) {
        attributes->cap.flags = ~uint64_t{0};
        attributes->bandwidth = {.dedicated = 0, .shared = 24e9};
        return UCS_OK;
    };
    struct {
        uct_iface_h handle;
        uct_iface_attr_t attributes;
    } in_ucp{};
    uct::HostLane lane(uct::Device::host_net, &in_ucp.handle);
    lane.fill_in(in_ucp.attributes);
    lane.meet(&network, far_nic, false);
    lane.meet(&network, gpu, true);
    EXPECT_DOUBLE_EQ(in_ucp.attributes.bandwidth.shared, 1e8);
    lane.meet(&network, far_nic + 1, false);
    EXPECT_DOUBLE_EQ(in_ucp.attributes.bandwidth.shared, 8e9);
}

// Charm++ has 248 bytes for a key, and each NIC takes 9.
TEST(HostKeys, StaySmall)
{
    run_nodes({}, [](Node& node) {
        const PageableBuffer buffer(mib);
        const Exposed exposed(node.context, buffer.address(), mib);
        EXPECT_LE(exposed.key().bytes.size(), 248 - 8 * 9);
    });
}

const RunOptions by_bounce = with({{"UCX_CUDA_IPCX_ENGINE", "bounce"}});

// Returns how many of them ipcx has landed.
uint64_t land_eager_messages(const Node& node, Memory kind, std::initializer_list<size_t> sizes)
{
    const uint64_t before = counter("eager_copies");
    for (const size_t size : sizes) {
        EXPECT_FALSE(pass_message(node, size, size, Memory::pageable, kind)) << size;
    }
    return sum_of_both(node, counter("eager_copies") - before);
}

TEST(EagerCopies, AreLandedByIpcxOnlyAfterCudaCopyHasHadToWait)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({}, [](Node& node) {
        const auto comes_to = [&](uint64_t landed) {
            for (int round = 0; round < 1000; ++round) {
                if (land_eager_messages(node, Memory::legacy, {64}) == landed) {
                    return true;
                }
                std::this_thread::sleep_for(1ms);
            }
            return false;
        };
        {
            const simulator::ScopedHook time_slice(
                "cuStreamSynchronize", simcuda::Moment::before,
                [](const char*) { std::this_thread::sleep_for(150us); });
            EXPECT_TRUE(comes_to(1));
        }
        EXPECT_TRUE(comes_to(0));
    });
}

TEST(EagerCopies, LandEveryLengthButOneByte)
{
    run_nodes({.options = by_bounce}, [](Node& node) {
        for (const Memory kind : {Memory::legacy, Memory::chunked_vmm, Memory::default_pool}) {
            EXPECT_EQ(land_eager_messages(node, kind, {2, 3, 64, 255, 1001, 4096}), 6)
                << name_of(kind);
            EXPECT_EQ(land_eager_messages(node, kind, {1}), 0);
        }
        EXPECT_EQ(land_eager_messages(node, Memory::managed, {64}), 0);
    });
}

TEST(EagerCopies, WhatTheDriverRefusesIsLeftToUcx)
{
    SKIP_UNLESS_SIMCUDA();
    for (const auto& [call, nth] : {std::pair{"cuMemcpy2DAsync", 1U},
                                    {"cuMemcpy2DAsync", 2U},
                                    {"cuMemHostRegister", 1U},
                                    {"cuStreamCreateWithPriority", 1U}}) {
        run_nodes({.options = by_bounce}, [call = call, nth = nth](Node& node) {
            simulator::inject({call, CUDA_ERROR_OUT_OF_MEMORY, nth});
            EXPECT_EQ(land_eager_messages(node, Memory::legacy, {101}), 0) << call;
            simulator::clear_faults();
        });
    }
}

TEST(EagerCopies, AreLeftToGdrcopy)
{
    SKIP_UNLESS_SIMCUDA();
    SKIP_WITHOUT_REGISTRATION_CACHE(); // UCP would crash, with any transport.
    run_scenario({.options = by_bounce}, [](Rank& rank) {
        add_gdrcopy();
        EXPECT_EQ(land_eager_messages(Node(rank), Memory::legacy, {64}), 0);
    });
}

} // namespace
} // namespace ipcx::test
