// Hardware and scale that only simcuda offers here.
#include "gtest/contract/contract.h"
#include "gtest/contract/ranks.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>
#include <fstream>

namespace ipcx::test {
namespace {

using Uuid = std::array<char, sizeof(CUuuid)>;

Uuid uuid_of(CUdevice device)
{
    CUuuid uuid{};
    REQUIRE_CU_OK(cuDeviceGetUuid_v2(&uuid, device));
    return std::to_array(uuid.bytes);
}

RankOptions seeing(const char* devices)
{
    return {{{"CUDA_VISIBLE_DEVICES", devices}}};
}

// The variable that would hide the simulated devices is unset.
Environment with_devices(int count, Environment more = {})
{
    more.insert(
        {{"SIMCUDA_DEVICES", std::to_string(count)}, {"CUDA_VISIBLE_DEVICES", std::nullopt}});
    return more;
}

size_t host_mappings()
{
    std::ifstream maps("/proc/self/maps");
    return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

std::vector<std::filesystem::path> files_of(const std::string& machine)
{
    std::vector<std::filesystem::path> files;
    for (const auto& entry : std::filesystem::directory_iterator("/dev/shm")) {
        if (entry.path().string().find(machine + "-") != std::string::npos) {
            files.push_back(entry.path());
        }
    }
    return files;
}

class SimulatedMachine : public testing::Test {
protected:
    void SetUp() override { SKIP_UNLESS_SIMCUDA(); }

    const std::string machine = "named-" + std::to_string(getpid());
};

TEST_F(SimulatedMachine, OrdinalsFollowVisibilityAndUuidsDoNot)
{
    run_ranks(2, {.environment = with_devices(4), .ranks = {{1, seeing("3,1,9,0")}}},
              [](Rank& rank) {
                  int count = 0;
                  ASSERT_CU_OK(cuInit(0));
                  ASSERT_CU_OK(cuDeviceGetCount(&count));
                  EXPECT_EQ(count, rank.index() == 0 ? 4 : 2);
                  EXPECT_NE(uuid_of(0), uuid_of(1));
                  if (rank.index() == 0) {
                      rank.send(1, uuid_of(3));
                  } else {
                      EXPECT_EQ(rank.receive<Uuid>(0), uuid_of(0));
                  }
              });
}

TEST_F(SimulatedMachine, AHiddenPeerSharesEveryKind)
{
    const RunOptions options{.environment = with_devices(2),
                             .ranks = {{0, seeing("0")}, {1, seeing("1")}}};
    run_ranks(2, options, [](Rank& rank) {
        const PrimaryContext context;
        const Exports exports(rank, rank.other());
        const Offer offer(rank, rank.other());
        CUmemoryPool pool = import_pool(offer.pool);
        const CUmemAccessDesc access = device_access(0);
        EXPECT_CU_OK(cuMemPoolSetAccess(pool, &access, 1));
        for (const CUdeviceptr address :
             {open_legacy(offer.legacy), map_chunk(import_chunk(offer.chunk), 2 * mib),
              import_pointer(pool, offer.pointer)}) {
            EXPECT_TRUE(same_bytes(read_device(address, kib), Offer::first_bytes()));
        }
        rank.barrier();
    });
}

TEST_F(SimulatedMachine, APeerThatIsShutOutSharesNothing)
{
    const RunOptions options{
        .environment = with_devices(2),
        .ranks = {{0, {{{"SIMCUDA_SHUT_OUT", "1"}}}}, {1, {{{"SIMCUDA_SHUT_OUT", "0"}}}}}};
    run_ranks(2, options, [](Rank& rank) {
        const PrimaryContext context;
        const Exports exports(rank, rank.other());
        const Offer offer(rank, rank.other());
        CUdeviceptr address = 0;
        CUmemGenericAllocationHandle chunk = 0;
        CUmemoryPool pool = nullptr;
        EXPECT_EQ(open_legacy(&address, offer.legacy), CUDA_ERROR_INVALID_VALUE);
        EXPECT_EQ(cuMemImportFromShareableHandle(&chunk, as_shareable(offer.chunk), by_descriptor),
                  CUDA_ERROR_INVALID_DEVICE);
        EXPECT_EQ(
            cuMemPoolImportFromShareableHandle(&pool, as_shareable(offer.pool), by_descriptor, 0),
            CUDA_ERROR_INVALID_DEVICE);
        rank.barrier();
    });
}

TEST_F(SimulatedMachine, ACopyNeedsAGrantForAnotherDevicesChunk)
{
    run_ranks(1, {.environment = with_devices(2)}, [](Rank&) {
        const PrimaryContext far(1);
        const VmmBuffer remote({2 * mib});
        const PrimaryContext near(0);
        const LegacyBuffer local(kib);
        EXPECT_EQ(cuMemcpyDtoD(local.address(), remote.address(), kib), CUDA_ERROR_INVALID_VALUE);
        const CUmemAccessDesc access = device_access(0);
        EXPECT_CU_OK(cuMemSetAccess(remote.address(), remote.size(), &access, 1));
        EXPECT_CU_OK(cuMemcpyDtoD(local.address(), remote.address(), kib));
    });
}

TEST_F(SimulatedMachine, DevicesOutsideAPeerGroupMapNothing)
{
    run_ranks(2, {.environment = with_devices(3, {{"SIMCUDA_PEERS", "0,1/1,2"}})}, [](Rank& rank) {
        const PrimaryContext context(2 * rank.index());
        const Exports exports(rank, rank.other());
        const Offer offer(rank, rank.other());
        int can_access = -1;
        EXPECT_CU_OK(cuDeviceCanAccessPeer(&can_access, context.device(), 1));
        EXPECT_EQ(can_access, 1);
        EXPECT_CU_OK(cuDeviceCanAccessPeer(&can_access, 0, 2));
        EXPECT_EQ(can_access, 0);
        CUdeviceptr address = 0;
        const CUmemAccessDesc access = device_access(context.device());
        EXPECT_EQ(open_legacy(&address, offer.legacy), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        EXPECT_EQ(cuMemPoolSetAccess(import_pool(offer.pool), &access, 1),
                  CUDA_ERROR_INVALID_DEVICE);
        rank.barrier();
    });
}

TEST_F(SimulatedMachine, AKernelNeedsPeerAccessAndACopyNeedsNoSm)
{
    run_ranks(1, {.environment = with_devices(2)}, [](Rank&) {
        const PrimaryContext far(1);
        const LegacyBuffer remote(kib);
        remote.write(Offer::first_bytes());
        const PrimaryContext near(0);
        const TestModule module;
        const LegacyBuffer local(kib);
        WaitingKernel kernel;
        kernel.start({.hold_every_sm = true});
        EXPECT_CU_OK(cuMemcpyDtoD(local.address(), remote.address(), kib));
        EXPECT_TRUE(same_bytes(local.read(), Offer::first_bytes()));
        EXPECT_TRUE(kernel.finish());

        EXPECT_CU_OK(cuCtxEnablePeerAccess(far.get(), 0));
        EXPECT_CU_OK(module.move_word(local.address(), remote.address(), nullptr));
        EXPECT_CU_OK(cuCtxSynchronize());
        EXPECT_CU_OK(cuCtxDisablePeerAccess(far.get()));
        EXPECT_CU_OK(module.move_word(local.address(), remote.address(), nullptr));
        EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    });
}

TEST_F(SimulatedMachine, PoolAccessIsRejectedAsABatchAndSurvivesRecycling)
{
    run_ranks(1, {.environment = with_devices(2)}, [](Rank&) {
        const PrimaryContext context;
        const CUmemAccessDesc grant = device_access(1);
        const std::array withdrawal{device_access(1, CU_MEM_ACCESS_FLAGS_PROT_NONE),
                                    device_access(0, CU_MEM_ACCESS_FLAGS_PROT_NONE)};
        {
            const Pool pool;
            EXPECT_EQ(pool_access(pool.get(), 1), CU_MEM_ACCESS_FLAGS_PROT_NONE);
            EXPECT_CU_OK(cuMemPoolSetAccess(pool.get(), &grant, 1));
            EXPECT_EQ(cuMemPoolSetAccess(pool.get(), withdrawal.data(), 2),
                      CUDA_ERROR_INVALID_DEVICE);
        }
        {
            const Pool recycled;
            EXPECT_EQ(pool_access(recycled.get(), 1), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
            EXPECT_CU_OK(cuMemPoolSetAccess(recycled.get(), withdrawal.data(), 1));
        }
        EXPECT_EQ(pool_access(Pool().get(), 1), CU_MEM_ACCESS_FLAGS_PROT_NONE);
    });
}

TEST_F(SimulatedMachine, FeaturesAreSetForEachDevice)
{
    const Environment features{{"SIMCUDA_POOLS", "0"}, {"SIMCUDA_VMM", "none"}};
    run_ranks(1, {.environment = with_devices(2, features)}, [](Rank&) {
        const PrimaryContext context(1);
        const CUmemAllocationProp properties = chunk_properties(not_shareable);
        CUmemGenericAllocationHandle chunk = 0;
        CUdeviceptr address = 0;
        EXPECT_EQ(device_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0), 1);
        EXPECT_EQ(device_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1), 0);
        EXPECT_EQ(cuMemAllocAsync(&address, mib, nullptr), CUDA_ERROR_NOT_SUPPORTED);
        EXPECT_EQ(cuMemCreate(&chunk, 2 * mib, &properties, 0), CUDA_ERROR_NOT_SUPPORTED);
    });
}

TEST_F(SimulatedMachine, FabricHandlesShareChunksAndPools)
{
    run_ranks(2, {.environment = {{"SIMCUDA_FABRIC", "all"}}}, [](Rank& rank) {
        const PrimaryContext context;
        const VmmBuffer vmm({2 * mib}, by_fabric);
        const Pool pool(by_fabric);
        const PoolBuffer pooled(kib, pool.get());
        vmm.write(random_bytes(kib, rank.index()));
        pooled.write(random_bytes(kib, rank.index()));
        std::array<CUmemFabricHandle, 2> handles{};
        ASSERT_CU_OK(
            cuMemExportToShareableHandle(&handles.front(), vmm.chunks()[0].handle, by_fabric, 0));
        ASSERT_CU_OK(cuMemPoolExportToShareableHandle(&handles.back(), pool.get(), by_fabric, 0));
        rank.send(rank.other(), handles);
        rank.send(rank.other(), export_pointer(pooled.address()));

        handles = rank.receive<decltype(handles)>(rank.other());
        CUmemGenericAllocationHandle chunk = 0;
        CUmemoryPool imported = nullptr;
        EXPECT_EQ(cuMemImportFromShareableHandle(&chunk, &handles.back(), by_fabric),
                  CUDA_ERROR_INVALID_VALUE);
        ASSERT_CU_OK(cuMemImportFromShareableHandle(&chunk, &handles.front(), by_fabric));
        ASSERT_CU_OK(cuMemPoolImportFromShareableHandle(&imported, &handles.back(), by_fabric, 0));
        const CUdeviceptr pointer =
            import_pointer(imported, rank.receive<CUmemPoolPtrExportData>(rank.other()));
        EXPECT_TRUE(same_bytes(read_device(map_chunk(chunk, 2 * mib), kib),
                               random_bytes(kib, rank.other())));
        EXPECT_TRUE(same_bytes(read_device(pointer, kib), random_bytes(kib, rank.other())));
        rank.barrier();
    });
}

TEST_F(SimulatedMachine, ChunksCostNoDescriptorMappingOrRam)
{
    constexpr size_t count = 65536;
    const RunOptions options{
        .environment = {{"SIMCUDA_MEMORY", "128G"}, {"SIMCUDA_MACHINE", machine}}};
    run_ranks(2, options, [this](Rank& rank) {
        const rlimit few_files{1024, 1024};
        ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few_files), 0);
        const PrimaryContext context;
        const size_t mappings = host_mappings();
        if (rank.index() == owner) {
            const VmmBuffer buffer(std::vector(count, 2 * mib));
            EXPECT_EQ(free_device_memory(), 0);
            write_device(buffer.chunks().back().address, Offer::first_bytes());
            for (const VmmBuffer::Chunk& chunk : buffer.chunks()) {
                rank.send_descriptor(importer, export_chunk(chunk.handle).get());
            }
            rank.barrier();
            return;
        }
        CUdeviceptr last = 0;
        for (size_t i = 0; i < count; ++i) {
            last = map_chunk(import_chunk(rank.receive_descriptor(owner)), 2 * mib);
        }
        EXPECT_TRUE(same_bytes(read_device(last, kib), Offer::first_bytes()));
        EXPECT_LT(host_mappings(), mappings + 1000);
        struct stat file {};
        EXPECT_EQ(stat(files_of(machine).at(0).c_str(), &file), 0);
        EXPECT_LT(file.st_blocks * 512, 16 * mib);
        rank.barrier();
    });
}

TEST_F(SimulatedMachine, SpansNamespacesAndEqualPids)
{
    run_ranks(2, {.pid_namespaces = true, .network_namespaces = true}, [](Rank& rank) {
        EXPECT_EQ(getpid(), 1);
        const PrimaryContext context;
        const Exports exports(rank, rank.other());
        const Offer offer(rank, rank.other());
        for (const CUdeviceptr mapping : {map_chunk(import_chunk(offer.chunk), 2 * mib),
                                          import_pointer(import_pool(offer.pool), offer.pointer)}) {
            EXPECT_TRUE(same_bytes(read_device(mapping, kib), Offer::first_bytes()));
        }
        rank.barrier();
    });
}

TEST_F(SimulatedMachine, SharesNothingWithAnotherAndLeavesNoFile)
{
    const RunOptions options{.ranks = {{1, {{{"SIMCUDA_MACHINE", machine}}, Ending::exit}}}};
    run_ranks(2, options, [this](Rank& rank) {
        const PrimaryContext context;
        const Exports exports(rank, rank.other());
        const Offer offer(rank, rank.other());
        rank.send(rank.other(), uuid_of(0));
        EXPECT_NE(rank.receive<Uuid>(rank.other()), uuid_of(0));
        CUdeviceptr address = 0;
        CUmemGenericAllocationHandle chunk = 0;
        EXPECT_EQ(open_legacy(&address, offer.legacy), CUDA_ERROR_INVALID_HANDLE);
        EXPECT_EQ(cuMemImportFromShareableHandle(&chunk, as_shareable(offer.chunk), by_descriptor),
                  CUDA_ERROR_INVALID_VALUE);
        EXPECT_EQ(files_of(machine).size(), 1);
        rank.barrier();
        if (rank.index() == 0) {
            rank.barrier(); // Passes once the other rank has exited.
            EXPECT_EQ(files_of(machine).size(), 0);
        }
    });
}

TEST_F(SimulatedMachine, NamesABadSetting)
{
    const RunResult run = run_ranks(1, {.environment = {{"SIMCUDA_MEMORY", "lots"}}},
                                    [](Rank&) { EXPECT_EQ(cuInit(0), CUDA_ERROR_INVALID_VALUE); });
    EXPECT_EQ(run.output[0], "simcuda: SIMCUDA_MEMORY=lots: expected a size such as 512M or 16G\n");
}

} // namespace
} // namespace ipcx::test
