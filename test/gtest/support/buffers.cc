#include "gtest/support/buffers.h"

#include "util/hash.h"
#include "gtest/support/cuda_check.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

// Destructors ignore errors here: tests reset and break contexts on purpose.

namespace ipcx::test {
namespace {

constexpr size_t managed_limit = 64 * mib;

void skip_without(CUdevice_attribute feature, const std::string& name)
{
    if (device_attribute(feature) == 0) {
        skip_test("the device has no " + name);
    }
}

void skip_if_fabric_refused(CUmemAllocationHandleType handle_type, CUresult result)
{
    if ((handle_type & CU_MEM_HANDLE_TYPE_FABRIC) != 0 &&
        (result == CUDA_ERROR_NOT_PERMITTED || result == CUDA_ERROR_NOT_SUPPORTED)) {
        skip_test("fabric handles need an IMEX channel");
    }
}

CUdeviceptr allocate_legacy(size_t size)
{
    CUdeviceptr address = 0;
    REQUIRE_CU_OK(cuMemAlloc(&address, size));
    return address;
}

CUdeviceptr allocate_managed(size_t size)
{
    if (size > managed_limit) {
        throw std::invalid_argument("tests keep to 64 MiB of managed memory");
    }
    CUdeviceptr address = 0;
    REQUIRE_CU_OK(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
    return address;
}

CUdeviceptr allocate_pinned(size_t size)
{
    void* memory = nullptr;
    REQUIRE_CU_OK(
        cuMemHostAlloc(&memory, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    std::memset(memory, 0, size);
    return reinterpret_cast<CUdeviceptr>(memory);
}

CUdeviceptr allocate_pageable(size_t size)
{
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        throw std::bad_alloc();
    }
    return reinterpret_cast<CUdeviceptr>(memory);
}

CUdeviceptr allocate_from(CUmemoryPool pool, size_t size)
{
    CUdeviceptr address = 0;
    REQUIRE_CU_OK(cuMemAllocFromPoolAsync(&address, size, pool, nullptr));
    REQUIRE_CU_OK(cuStreamSynchronize(nullptr));
    return address;
}

size_t sum(const std::vector<size_t>& sizes)
{
    return std::accumulate(sizes.begin(), sizes.end(), size_t{0});
}

CUdeviceptr reserve(size_t size)
{
    skip_without(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, "VMM");
    CUdeviceptr address = 0;
    REQUIRE_CU_OK(cuMemAddressReserve(&address, size, 0, 0, 0));
    return address;
}

} // namespace

// SplitMix64, because tests are not optimised, and make gigabytes of these.
__attribute__((no_sanitize("address", "thread", "undefined"))) Bytes random_bytes(size_t size,
                                                                                  uint64_t seed)
{
    uint64_t state = std::mt19937_64(seed)();
    Bytes bytes(size + sizeof(state));
    auto* word = reinterpret_cast<uint64_t*>(bytes.data());
    for (size_t offset = 0; offset < size; offset += sizeof(state)) {
        state += 0x9e3779b97f4a7c15;
        *word++ = mix(state);
    }
    bytes.resize(size);
    return bytes;
}

testing::AssertionResult same_bytes(std::span<const uint8_t> actual,
                                    std::span<const uint8_t> expected)
{
    if (actual.size() != expected.size()) {
        return testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
    }
    if (std::equal(actual.data(), actual.data() + actual.size(), expected.data())) {
        return testing::AssertionSuccess();
    }
    const auto [found, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin());
    return testing::AssertionFailure()
           << "byte " << found - actual.begin() << " of " << actual.size() << " is " << +*found
           << ", not " << +*wanted;
}

void write_device(CUdeviceptr address, std::span<const uint8_t> bytes)
{
    REQUIRE_CU_OK(cuMemcpy(address, reinterpret_cast<CUdeviceptr>(bytes.data()), bytes.size()));
    // A copy from pageable memory may return while it is only staged.
    REQUIRE_CU_OK(cuStreamSynchronize(nullptr));
}

Bytes read_device(CUdeviceptr address, size_t size)
{
    Bytes bytes(size);
    REQUIRE_CU_OK(cuMemcpy(reinterpret_cast<CUdeviceptr>(bytes.data()), address, size));
    return bytes;
}

LegacyBuffer::LegacyBuffer(size_t size) : Buffer(allocate_legacy(size), size) {}

LegacyBuffer::~LegacyBuffer()
{
    cuMemFree(address());
}

ManagedBuffer::ManagedBuffer(size_t size) : Buffer(allocate_managed(size), size) {}

ManagedBuffer::~ManagedBuffer()
{
    cuMemFree(address());
}

PinnedBuffer::PinnedBuffer(size_t size) : Buffer(allocate_pinned(size), size) {}

PinnedBuffer::~PinnedBuffer()
{
    cuMemFreeHost(pointer());
}

PageableBuffer::PageableBuffer(size_t size) : Buffer(allocate_pageable(size), size) {}

PageableBuffer::~PageableBuffer()
{
    munmap(pointer(), size());
}

CUmemAllocationProp chunk_properties(CUmemAllocationHandleType handle_type)
{
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = handle_type;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, current_device()};
    return properties;
}

CUmemAccessDesc device_access(CUdevice device, CUmemAccess_flags flags)
{
    return {{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
}

VmmBuffer::VmmBuffer(const std::vector<size_t>& chunk_sizes, CUmemAllocationHandleType handle_type)
    : Buffer(reserve(sum(chunk_sizes)), sum(chunk_sizes)),
      properties_(chunk_properties(handle_type))
{
    CUdeviceptr next = address();
    for (const size_t size : chunk_sizes) {
        chunks_.push_back({next, size, 0});
        map_chunk(chunks_.size() - 1);
        next += size;
    }
}

VmmBuffer::~VmmBuffer()
{
    for (const Chunk& chunk : chunks_) {
        if (chunk.handle != 0) {
            cuMemUnmap(chunk.address, chunk.size);
            cuMemRelease(chunk.handle);
        }
    }
    cuMemAddressFree(address(), size());
}

void VmmBuffer::unmap_chunk(size_t index)
{
    Chunk& chunk = chunks_.at(index);
    REQUIRE_CU_OK(cuMemUnmap(chunk.address, chunk.size));
    REQUIRE_CU_OK(cuMemRelease(std::exchange(chunk.handle, 0)));
}

void VmmBuffer::map_chunk(size_t index)
{
    Chunk& chunk = chunks_.at(index);
    const CUresult creation = cuMemCreate(&chunk.handle, chunk.size, &properties_, 0);
    skip_if_fabric_refused(properties_.requestedHandleTypes, creation);
    REQUIRE_CU_OK(creation);
    REQUIRE_CU_OK(cuMemMap(chunk.address, chunk.size, 0, chunk.handle, 0));
    const CUmemAccessDesc access = device_access(properties_.location.id);
    REQUIRE_CU_OK(cuMemSetAccess(chunk.address, chunk.size, &access, 1));
}

Pool::Pool(CUmemAllocationHandleType handle_type)
{
    skip_without(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, "memory pools");
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.handleTypes = handle_type;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, current_device()};
    const CUresult creation = cuMemPoolCreate(&pool_, &properties);
    skip_if_fabric_refused(handle_type, creation);
    REQUIRE_CU_OK(creation);
}

Pool::~Pool()
{
    cuMemPoolDestroy(pool_);
}

CUmemoryPool default_pool()
{
    skip_without(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, "memory pools");
    CUmemoryPool pool = nullptr;
    REQUIRE_CU_OK(cuDeviceGetDefaultMemPool(&pool, current_device()));
    return pool;
}

PoolBuffer::PoolBuffer(size_t size, CUmemoryPool pool) : Buffer(allocate_from(pool, size), size) {}

PoolBuffer::PoolBuffer(size_t size, CUmemAllocationHandleType handle_type)
    : PoolBuffer(size, std::make_unique<Pool>(handle_type))
{
}

PoolBuffer::PoolBuffer(size_t size, std::unique_ptr<Pool> pool)
    : Buffer(allocate_from(pool->get(), size), size), own_pool_(std::move(pool))
{
}

PoolBuffer::~PoolBuffer()
{
    cuMemFreeAsync(address(), nullptr);
    cuStreamSynchronize(nullptr);
}

} // namespace ipcx::test
