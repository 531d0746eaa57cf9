// What the driver says about each kind of memory.
#include "gtest/contract/contract.h"

#include <sys/resource.h>

#include <array>
#include <csignal>
#include <cstring>

#define ATTRIBUTE(name, address) pointer_attribute(CU_POINTER_ATTRIBUTE_##name, address)

namespace ipcx::test {
namespace {

std::pair<CUdeviceptr, size_t> address_range(CUdeviceptr address)
{
    std::pair<CUdeviceptr, size_t> range;
    EXPECT_CU_OK(cuMemGetAddressRange(&range.first, &range.second, address));
    return range;
}

size_t bytes_written(CUpointer_attribute attribute, CUdeviceptr address)
{
    constexpr uint8_t untouched = 0xee;
    alignas(uint64_t) std::array<uint8_t, 16> bytes{};
    bytes.fill(untouched);
    EXPECT_CU_OK(cuPointerGetAttribute(bytes.data(), attribute, address));
    size_t size = bytes.size();
    while (size > 0 && bytes.at(size - 1) == untouched) {
        --size;
    }
    return size;
}

void attributes_have_these_widths()
{
    const LegacyBuffer buffer(mib);
    EXPECT_EQ(bytes_written(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, buffer.address()), 4);
    EXPECT_EQ(bytes_written(CU_POINTER_ATTRIBUTE_IS_MANAGED, buffer.address()), 4);
    EXPECT_EQ(bytes_written(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, buffer.address()), 4);
    EXPECT_EQ(bytes_written(CU_POINTER_ATTRIBUTE_MAPPED, buffer.address()), 4);
    EXPECT_EQ(bytes_written(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, buffer.address()), 4);
    EXPECT_EQ(bytes_written(CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, buffer.address()), 4);
    EXPECT_EQ(bytes_written(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, buffer.address()), 8);
    EXPECT_EQ(bytes_written(CU_POINTER_ATTRIBUTE_BUFFER_ID, buffer.address()), 8);
}

void legacy_memory_has_a_context()
{
    const LegacyBuffer buffer(3 * mib + 5);
    const CUdeviceptr inside = buffer.address() + mib;
    EXPECT_EQ(ATTRIBUTE(CONTEXT, inside), reinterpret_cast<uint64_t>(current_context()));
    EXPECT_EQ(ATTRIBUTE(MEMORY_TYPE, inside), CU_MEMORYTYPE_DEVICE);
    EXPECT_EQ(ATTRIBUTE(DEVICE_ORDINAL, inside), 0);
    EXPECT_EQ(ATTRIBUTE(IS_MANAGED, inside), 0);
    EXPECT_EQ(ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE, inside), 1);
    EXPECT_EQ(ATTRIBUTE(MAPPED, inside), 1);
    EXPECT_EQ(ATTRIBUTE(ALLOWED_HANDLE_TYPES, inside), 0);
    EXPECT_EQ(ATTRIBUTE(MEMPOOL_HANDLE, inside), 0);
    EXPECT_EQ(ATTRIBUTE(ACCESS_FLAGS, inside), CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
    EXPECT_EQ(ATTRIBUTE(RANGE_START_ADDR, inside), buffer.address());
    EXPECT_EQ(ATTRIBUTE(RANGE_SIZE, inside), buffer.size());
    EXPECT_EQ(ATTRIBUTE(MAPPING_SIZE, inside), 4 * mib);
    EXPECT_EQ(address_range(inside), std::pair(buffer.address(), buffer.size()));

    const unsigned enabled = 1;
    EXPECT_EQ(ATTRIBUTE(SYNC_MEMOPS, inside), 0);
    EXPECT_CU_OK(cuPointerSetAttribute(&enabled, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, inside));
    EXPECT_EQ(ATTRIBUTE(SYNC_MEMOPS, inside), 1);
}

void only_some_calls_need_a_context()
{
    CUdeviceptr address = 0;
    CUdeviceptr start = 0;
    size_t size = 0;
    uint64_t id = 0;
    REQUIRE_CU_OK(cuMemAlloc(&address, mib));
    EXPECT_CU_OK(on_another_thread(
        [&] { return cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address); }));
    EXPECT_EQ(on_another_thread([&] { return cuMemGetAddressRange(&start, &size, address); }),
              CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_CU_OK(on_another_thread([&] { return cuMemFree(address); }));
}

void a_reused_address_has_a_new_id()
{
    CUdeviceptr address = 0;
    REQUIRE_CU_OK(cuMemAlloc(&address, 4 * mib));
    const uint64_t id = ATTRIBUTE(BUFFER_ID, address);
    EXPECT_EQ(cuMemFree(address + 512), CUDA_ERROR_INVALID_VALUE);
    EXPECT_CU_OK(cuMemFree(address));
    EXPECT_FALSE(is_known_pointer(address));
    EXPECT_EQ(cuMemFree(address), CUDA_ERROR_INVALID_VALUE);

    const LegacyBuffer again(4 * mib);
    EXPECT_EQ(again.address(), address);
    EXPECT_GT(ATTRIBUTE(BUFFER_ID, again.address()), id);
}

void small_allocations_share_a_block()
{
    const LegacyBuffer first(1000);
    const LegacyBuffer second(1000);
    EXPECT_EQ(second.address() - first.address(), 1024);
    EXPECT_NE(ATTRIBUTE(BUFFER_ID, first.address()), ATTRIBUTE(BUFFER_ID, second.address()));
    EXPECT_EQ(ATTRIBUTE(MEMORY_BLOCK_ID, first.address()),
              ATTRIBUTE(MEMORY_BLOCK_ID, second.address()));
    EXPECT_EQ(ATTRIBUTE(MAPPING_BASE_ADDR, second.address()),
              first.address() / (2 * mib) * (2 * mib));
    EXPECT_EQ(ATTRIBUTE(MAPPING_SIZE, second.address()), 2 * mib);
    EXPECT_EQ(address_range(second.address()), std::pair(second.address(), second.size()));
}

void vmm_memory_is_described_chunk_by_chunk()
{
    const VmmBuffer buffer({2 * mib, 4 * mib});
    const CUdeviceptr second = buffer.chunks()[1].address;
    const CUdeviceptr inside = second + 100;
    EXPECT_NE(ATTRIBUTE(BUFFER_ID, buffer.address()), ATTRIBUTE(BUFFER_ID, inside));
    EXPECT_EQ(ATTRIBUTE(CONTEXT, inside), 0);
    EXPECT_EQ(ATTRIBUTE(MEMORY_TYPE, inside), CU_MEMORYTYPE_DEVICE);
    EXPECT_EQ(ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE, inside), 0);
    EXPECT_EQ(ATTRIBUTE(ALLOWED_HANDLE_TYPES, inside), by_descriptor);
    EXPECT_EQ(ATTRIBUTE(MEMPOOL_HANDLE, inside), 0);
    EXPECT_EQ(ATTRIBUTE(ACCESS_FLAGS, inside), CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
    EXPECT_EQ(ATTRIBUTE(RANGE_START_ADDR, inside), buffer.address());
    EXPECT_EQ(ATTRIBUTE(RANGE_SIZE, inside), 6 * mib);
    EXPECT_EQ(ATTRIBUTE(MAPPING_BASE_ADDR, inside), second);
    EXPECT_EQ(ATTRIBUTE(MAPPING_SIZE, inside), 4 * mib);
    EXPECT_EQ(address_range(inside), std::pair(second, 4 * mib));
}

void pool_memory_names_its_pool()
{
    const Pool pool;
    const PoolBuffer first(mib, pool.get());
    const PoolBuffer second(mib, pool.get());
    const CUdeviceptr inside = second.address() + 100;
    EXPECT_NE(ATTRIBUTE(BUFFER_ID, first.address()), ATTRIBUTE(BUFFER_ID, inside));
    EXPECT_EQ(ATTRIBUTE(CONTEXT, inside), 0);
    EXPECT_EQ(ATTRIBUTE(MEMORY_TYPE, inside), CU_MEMORYTYPE_DEVICE);
    EXPECT_EQ(ATTRIBUTE(IS_MANAGED, inside), 0);
    EXPECT_EQ(ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE, inside), 0);
    EXPECT_EQ(ATTRIBUTE(ALLOWED_HANDLE_TYPES, inside), by_descriptor);
    EXPECT_EQ(ATTRIBUTE(MEMPOOL_HANDLE, inside), reinterpret_cast<uint64_t>(pool.get()));
    EXPECT_EQ(ATTRIBUTE(ACCESS_FLAGS, inside), CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
    EXPECT_EQ(ATTRIBUTE(RANGE_START_ADDR, inside), second.address());
    EXPECT_EQ(ATTRIBUTE(RANGE_SIZE, inside), mib);
    EXPECT_EQ(address_range(inside), std::pair(second.address(), mib));

    CUmemGenericAllocationHandle chunk = 0;
    EXPECT_EQ(cuMemRetainAllocationHandle(&chunk, first.pointer()), CUDA_ERROR_INVALID_VALUE);
    const PoolBuffer ordinary(mib, default_pool());
    EXPECT_EQ(ATTRIBUTE(ALLOWED_HANDLE_TYPES, ordinary.address()), 0);
    EXPECT_EQ(ATTRIBUTE(MEMPOOL_HANDLE, ordinary.address()),
              reinterpret_cast<uint64_t>(default_pool()));
}

void managed_memory_serves_the_cpu_too()
{
    const ManagedBuffer buffer(mib);
    EXPECT_EQ(ATTRIBUTE(MEMORY_TYPE, buffer.address()), CU_MEMORYTYPE_DEVICE);
    EXPECT_EQ(ATTRIBUTE(IS_MANAGED, buffer.address()), 1);
    EXPECT_EQ(ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE, buffer.address()), 0);
    const Bytes data = random_bytes(mib, 1);
    std::memcpy(buffer.pointer(), data.data(), mib);
    EXPECT_TRUE(same_bytes(buffer.read(), data));
}

void host_memory_is_known_while_it_is_pinned()
{
    const PinnedBuffer pinned(mib);
    CUdeviceptr address = 0;
    EXPECT_EQ(ATTRIBUTE(MEMORY_TYPE, pinned.address()), CU_MEMORYTYPE_HOST);
    EXPECT_CU_OK(cuMemHostGetDevicePointer(&address, pinned.pointer(), 0));
    EXPECT_EQ(address, pinned.address());

    Bytes memory(mib);
    EXPECT_EQ(cuMemHostGetDevicePointer(&address, memory.data(), 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT_CU_OK(cuMemHostRegister(memory.data(), mib, CU_MEMHOSTREGISTER_DEVICEMAP));
    EXPECT_EQ(ATTRIBUTE(MEMORY_TYPE, reinterpret_cast<CUdeviceptr>(memory.data())),
              CU_MEMORYTYPE_HOST);
    for (const CUdeviceptr each :
         {pinned.address(), reinterpret_cast<CUdeviceptr>(memory.data())}) {
        EXPECT_EQ(ATTRIBUTE(DEVICE_POINTER, each), each);
        EXPECT_EQ(ATTRIBUTE(ACCESS_FLAGS, each), CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
        EXPECT_EQ(ATTRIBUTE(CONTEXT, each), ATTRIBUTE(CONTEXT, LegacyBuffer(1).address()));
    }
    EXPECT_EQ(cuMemHostRegister(&memory[64 * kib], 64 * kib, 0),
              CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    EXPECT_CU_OK(cuMemHostUnregister(memory.data()));
    EXPECT_EQ(cuMemHostUnregister(memory.data()), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

void no_copy_runs_past_pinned_memory()
{
    const LegacyBuffer device(mib);
    Bytes memory(mib);
    REQUIRE_CU_OK(cuMemHostRegister(memory.data(), mib / 2, 0));
    EXPECT_EQ(cuMemcpy(device.address(), reinterpret_cast<CUdeviceptr>(memory.data()), mib),
              CUDA_ERROR_INVALID_VALUE);
    EXPECT_CU_OK(cuMemHostUnregister(memory.data()));
}

void an_unknown_pointer_fails_only_the_single_query()
{
    unsigned type = 99;
    int ordinal = 99;
    uint64_t id = 99;
    const auto address = reinterpret_cast<CUdeviceptr>(&type);
    std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                          CU_POINTER_ATTRIBUTE_BUFFER_ID};
    std::array<void*, 3> values{&type, &ordinal, &id};
    EXPECT_CU_OK(cuPointerGetAttributes(3, attributes.data(), values.data(), address));
    EXPECT_EQ(type, 0);
    EXPECT_EQ(ordinal, CU_DEVICE_INVALID);
    EXPECT_EQ(id, 0);
    EXPECT_EQ(cuPointerGetAttribute(&type, attributes[0], address), CUDA_ERROR_INVALID_VALUE);
    CUdeviceptr start = 0;
    size_t size = 0;
    EXPECT_EQ(cuMemGetAddressRange(&start, &size, address), CUDA_ERROR_NOT_FOUND);
}

[[noreturn]] void crash_by_touching_device_memory()
{
    const LegacyBuffer buffer(mib);
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(SIGSEGV, SIG_DFL);
    *static_cast<volatile char*>(buffer.pointer()) = 1;
    throw std::runtime_error("the CPU wrote to device memory");
}

TEST(Pointers, TellTheirKindAndFaultOnTheCpu)
{
    const RunResult run = run_ranks(1, {.ranks = {{0, {.ending = Ending::killed}}}}, [](Rank&) {
        const PrimaryContext context;
        CHECK_FACT(attributes_have_these_widths());
        CHECK_FACT(legacy_memory_has_a_context());
        CHECK_FACT(only_some_calls_need_a_context());
        CHECK_FACT(a_reused_address_has_a_new_id());
        CHECK_FACT(small_allocations_share_a_block());
        CHECK_FACT(managed_memory_serves_the_cpu_too());
        CHECK_FACT(host_memory_is_known_while_it_is_pinned());
        CHECK_FACT(no_copy_runs_past_pinned_memory());
        CHECK_FACT(an_unknown_pointer_fails_only_the_single_query());
        CHECK_FACT(vmm_memory_is_described_chunk_by_chunk());
        CHECK_FACT(pool_memory_names_its_pool());
        std::cout << "survived the queries";
        crash_by_touching_device_memory();
    });
    if (run.passed) {
        EXPECT_EQ(run.output[0], "survived the queries");
    }
}

} // namespace
} // namespace ipcx::test
