// Streams, copies, kernels and their faults.
#include "gtest/contract/contract.h"

#include <atomic>
#include <cstring>

namespace ipcx::test {
namespace {

uint32_t word_at(const PinnedBuffer& buffer)
{
    return std::atomic_ref(*static_cast<uint32_t*>(buffer.pointer())).load();
}

void work_keeps_its_order_and_needs_no_further_call()
{
    WaitingKernel gate;
    const PinnedBuffer source(mib);
    const PinnedBuffer target(mib);
    const PinnedBuffer done(sizeof(uint32_t));
    const LegacyBuffer device(mib);
    const Stream follower;
    std::atomic<bool> called = false;
    CUevent event = nullptr;
    REQUIRE_CU_OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    EXPECT_CU_OK(cuEventQuery(event));

    gate.start();
    EXPECT_CU_OK(cuMemcpyHtoDAsync(device.address(), source.pointer(), mib, gate.stream()));
    EXPECT_CU_OK(cuEventRecord(event, gate.stream()));
    EXPECT_CU_OK(cuStreamWaitEvent(follower.get(), event, 0));
    EXPECT_CU_OK(cuMemcpyDtoHAsync(target.pointer(), device.address(), mib, follower.get()));
    EXPECT_CU_OK(cuLaunchHostFunc(
        follower.get(), [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; },
        &called));
    EXPECT_CU_OK(cuStreamWriteValue32(follower.get(), done.address(), 7, 0));
    EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    EXPECT_EQ(cuStreamQuery(follower.get()), CUDA_ERROR_NOT_READY);
    EXPECT_EQ(word_at(done), 0);

    // A pinned source is read when the copy runs.
    const Bytes data = random_bytes(mib, 1);
    std::memcpy(source.pointer(), data.data(), mib);
    gate.release();
    EXPECT_TRUE(eventually([&] { return word_at(done) == 7; }));
    EXPECT_TRUE(called);
    EXPECT_TRUE(same_bytes({static_cast<uint8_t*>(target.pointer()), mib}, data));
    EXPECT_CU_OK(cuEventQuery(event));
    EXPECT_CU_OK(cuStreamSynchronize(follower.get()));
    EXPECT_CU_OK(cuEventDestroy(event));
}

void a_small_pageable_source_is_read_at_the_call()
{
    WaitingKernel gate;
    const LegacyBuffer device(kib);
    Bytes source = random_bytes(kib, 2);
    gate.start();
    EXPECT_CU_OK(cuMemcpyHtoDAsync(device.address(), source.data(), kib, gate.stream()));
    source.assign(kib, 0);
    EXPECT_TRUE(gate.finish());
    EXPECT_TRUE(same_bytes(device.read(), random_bytes(kib, 2)));
}

void fills_and_pitched_copies_touch_only_their_bytes()
{
    const LegacyBuffer buffer(16);
    const Bytes rows{1, 2, 3, 4, 5, 6};
    CUDA_MEMCPY2D copy{};
    copy.srcMemoryType = CU_MEMORYTYPE_HOST;
    copy.srcHost = rows.data();
    copy.srcPitch = 3;
    copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.dstDevice = buffer.address();
    copy.dstXInBytes = 1;
    copy.dstPitch = 4;
    copy.WidthInBytes = 2;
    copy.Height = 2;
    EXPECT_CU_OK(cuMemsetD8(buffer.address(), 9, 16));
    EXPECT_CU_OK(cuMemsetD32Async(buffer.address() + 8, 0x08070807, 1, nullptr));
    EXPECT_CU_OK(cuMemcpy2DAsync(&copy, nullptr));
    EXPECT_EQ(buffer.read(), (Bytes{9, 1, 2, 9, 9, 4, 5, 9, 7, 8, 7, 8, 9, 9, 9, 9}));
}

void a_bad_copy_is_refused_and_harms_nothing()
{
    const LegacyBuffer small(4 * mib);
    const LegacyBuffer large(8 * mib);
    const PinnedBuffer pinned(4 * mib);
    const Stream stream;
    const CUdeviceptr freed = LegacyBuffer(4 * mib).address();
    const size_t too_long = small.size() + 1;
    EXPECT_EQ(cuMemcpyDtoDAsync(small.address(), large.address(), too_long, stream.get()),
              CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemcpyAsync(large.address(), small.address(), too_long, stream.get()),
              CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemcpyDtoHAsync(pinned.pointer(), large.address(), too_long, stream.get()),
              CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemcpyDtoDAsync(small.address(), freed, kib, stream.get()),
              CUDA_ERROR_INVALID_VALUE);
    EXPECT_CU_OK(cuMemcpyDtoDAsync(small.address(), large.address(), 0, stream.get()));
    EXPECT_CU_OK(cuStreamSynchronize(stream.get()));
}

void priorities_are_clamped()
{
    int least = 0;
    int greatest = 0;
    int priority = 0;
    CUstream stream = nullptr;
    EXPECT_CU_OK(cuCtxGetStreamPriorityRange(&least, &greatest));
    EXPECT_LT(greatest, least);
    REQUIRE_CU_OK(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, greatest - 10));
    EXPECT_CU_OK(cuStreamGetPriority(stream, &priority));
    EXPECT_EQ(priority, greatest);
    EXPECT_CU_OK(cuStreamDestroy(stream));
}

void an_explicit_stream_needs_no_current_context()
{
    const TestModule module;
    const LegacyBuffer buffer(kib);
    const CUdeviceptr address = buffer.address();
    CUstream stream = nullptr;
    REQUIRE_CU_OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    EXPECT_CU_OK(
        on_another_thread([&] { return cuMemcpyDtoDAsync(address, address + 8, 4, stream); }));
    EXPECT_CU_OK(on_another_thread([&] { return cuStreamWriteValue32(stream, address, 1, 0); }));
    EXPECT_CU_OK(on_another_thread([&] { return module.move_word(address, address + 8, stream); }));
    EXPECT_CU_OK(on_another_thread([&] { return cuStreamSynchronize(stream); }));
    EXPECT_CU_OK(on_another_thread([&] { return cuStreamQuery(stream); }));
    EXPECT_CU_OK(on_another_thread([&] { return cuStreamDestroy(stream); }));
}

void kernels_are_found_by_name()
{
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    int threads = 0;
    EXPECT_EQ(cuModuleLoadData(&module, "this is no image"), CUDA_ERROR_INVALID_IMAGE);
    REQUIRE_CU_OK(cuModuleLoadData(&module, TestModule::ptx()));
    EXPECT_EQ(cuModuleGetFunction(&function, module, "absent"), CUDA_ERROR_NOT_FOUND);
    REQUIRE_CU_OK(cuModuleGetFunction(&function, module, simcuda::test_kernels::wait_name));
    EXPECT_CU_OK(cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
    EXPECT_EQ(threads, 1024);
    EXPECT_CU_OK(cuModuleUnload(module));
}

void a_kernel_reaches_every_kind_of_memory()
{
    const TestModule module;
    const LegacyBuffer legacy(4);
    const VmmBuffer vmm({2 * mib});
    const PoolBuffer pooled(4, by_descriptor);
    const ManagedBuffer managed(4);
    const PinnedBuffer pinned(4);
    legacy.write(Bytes{42, 0, 0, 0});
    EXPECT_CU_OK(module.move_word(vmm.address(), legacy.address(), nullptr));
    EXPECT_CU_OK(module.move_word(pooled.address(), vmm.address(), nullptr));
    EXPECT_CU_OK(module.move_word(managed.address(), pooled.address(), nullptr));
    EXPECT_CU_OK(module.move_word(pinned.address(), managed.address(), nullptr));
    EXPECT_CU_OK(cuCtxSynchronize());
    EXPECT_EQ(word_at(pinned), 42);
}

TEST(Streams, RunWorkLaterAndInOrder)
{
    run_ranks(1, [](Rank&) {
        const PrimaryContext context;
        CHECK_FACT(work_keeps_its_order_and_needs_no_further_call());
        CHECK_FACT(a_small_pageable_source_is_read_at_the_call());
        CHECK_FACT(fills_and_pitched_copies_touch_only_their_bytes());
        CHECK_FACT(priorities_are_clamped());
        CHECK_FACT(an_explicit_stream_needs_no_current_context());
        CHECK_FACT(kernels_are_found_by_name());
        CHECK_FACT(a_bad_copy_is_refused_and_harms_nothing());
        CHECK_FACT(a_kernel_reaches_every_kind_of_memory());
    });
}

TEST(Kernels, FaultForGood)
{
    run_ranks(1, [](Rank&) {
        const PrimaryContext context;
        const TestModule module;
        const Stream stream;
        const Stream bystander;
        const PinnedBuffer done(sizeof(uint32_t));
        CUdeviceptr address = 0;
        ASSERT_CU_OK(cuMemAlloc(&address, mib));

        EXPECT_CU_OK(module.move_word(address, 0, stream.get()));
        cuStreamWriteValue32(stream.get(), done.address(), 1, 0); // May already see the fault.
        EXPECT_EQ(cuStreamSynchronize(stream.get()), CUDA_ERROR_ILLEGAL_ADDRESS);
        EXPECT_EQ(word_at(done), 0);
        EXPECT_EQ(cuStreamQuery(stream.get()), CUDA_ERROR_ILLEGAL_ADDRESS);
        EXPECT_EQ(cuStreamQuery(bystander.get()), CUDA_ERROR_ILLEGAL_ADDRESS);
        EXPECT_EQ(cuMemcpyDtoDAsync(address, address + kib, kib, bystander.get()),
                  CUDA_ERROR_ILLEGAL_ADDRESS);
        EXPECT_TRUE(is_known_pointer(address));
        EXPECT_EQ(cuMemFree(address), CUDA_ERROR_ILLEGAL_ADDRESS);
        EXPECT_EQ(cuMemAlloc(&address, mib), CUDA_ERROR_ILLEGAL_ADDRESS);
        EXPECT_CU_OK(cuCtxPushCurrent(context.get()));
        EXPECT_CU_OK(cuCtxSetCurrent(nullptr));
    });
}

TEST(Kernels, BelongToTheirContext)
{
    run_ranks(1, [](Rank&) {
        const PrimaryContext primary;
        const LegacyBuffer theirs(kib);
        const VmmBuffer anybodys({2 * mib});
        const Stream their_stream;
        const OwnContext own;
        const TestModule module;
        const LegacyBuffer ours(kib);
        EXPECT_EQ(module.move_word(ours.address(), ours.address(), their_stream.get()),
                  CUDA_ERROR_INVALID_HANDLE);
        EXPECT_CU_OK(cuMemcpyDtoD(ours.address(), theirs.address(), kib));
        EXPECT_CU_OK(module.move_word(ours.address(), anybodys.address(), nullptr));
        EXPECT_CU_OK(cuCtxSynchronize());
        // A GPU was seen to allow this, but nothing promises it.
        if (on_simcuda()) {
            EXPECT_CU_OK(module.move_word(ours.address(), theirs.address(), nullptr));
            EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
        }
    });
}

} // namespace
} // namespace ipcx::test
