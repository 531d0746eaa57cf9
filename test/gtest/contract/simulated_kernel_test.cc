// simcuda's binding of the plugin's copy kernel.
#include "copy/kernel/batch.h"
#include "gtest/contract/contract.h"

namespace ipcx::test {
namespace {

namespace kernel = copy::kernel;

// Returns the context's state afterwards.
CUresult copy_by_kernel(CUdeviceptr to, CUdeviceptr from, uint32_t length, CUdeviceptr done)
{
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    REQUIRE_CU_OK(cuModuleLoadData(&module, "\177ELF"));
    REQUIRE_CU_OK(cuModuleGetFunction(&function, module, kernel::short_name));
    kernel::Batch<kernel::short_capacity> batch{};
    const LegacyBuffer cancel_word(sizeof(kernel::CancelWord));
    cancel_word.write(Bytes(cancel_word.size()));
    batch.header.cancel_address = cancel_word.address();
    batch.header.seq = 1;
    batch.header.done_address = done;
    batch.header.done_value = 1;
    batch.header.count = 1;
    batch.copies[0] = {to, from, length, 0};
    void* parameter = &batch;
    REQUIRE_CU_OK(cuLaunchKernel(function, kernel::blocks_for(length), 1, 1,
                                 kernel::threads_per_block, 1, 1, 0, nullptr, &parameter, nullptr));
    return cuCtxSynchronize();
}

TEST(SimulatedCopyKernel, CopiesAcrossChunksAndFaultsOneBytePastAnAllocation)
{
    SKIP_UNLESS_SIMCUDA();
    run_ranks(1, [](Rank&) {
        constexpr uint32_t length = 100'001;
        const PrimaryContext context;
        const LegacyBuffer source(length);
        const VmmBuffer target({2 * mib, 2 * mib});
        const PinnedBuffer done(sizeof(uint32_t));
        auto& done_word = *static_cast<uint32_t*>(done.pointer());
        const CUdeviceptr to = target.address() + 2 * mib - 5003;
        source.write(random_bytes(length, 1));

        EXPECT_CU_OK(copy_by_kernel(to, source.address(), length, done.address()));
        EXPECT_EQ(std::exchange(done_word, 0), 1);
        EXPECT_TRUE(same_bytes(read_device(to, length), random_bytes(length, 1)));

        EXPECT_EQ(copy_by_kernel(to, source.address(), length + 1, done.address()),
                  CUDA_ERROR_ILLEGAL_ADDRESS);
        EXPECT_EQ(done_word, 0);
    });
}

} // namespace
} // namespace ipcx::test
