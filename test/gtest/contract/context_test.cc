// Initialisation, exit, and the life of contexts.
#include "gtest/contract/contract.h"

#include <sys/wait.h>

#include <iostream>

namespace ipcx::test {
namespace {

bool primary_is_active()
{
    unsigned flags = 0;
    int active = -1;
    EXPECT_CU_OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
    return active != 0;
}

unsigned long long id_of(CUcontext context)
{
    unsigned long long id = 0;
    EXPECT_CU_OK(cuCtxGetId(context, &id));
    return id;
}

void nothing_works_before_init()
{
    int number = 0;
    CUcontext context = nullptr;
    EXPECT_CU_OK(cuDriverGetVersion(&number));
    EXPECT_EQ(cuDeviceGetCount(&number), CUDA_ERROR_NOT_INITIALIZED);
    EXPECT_EQ(cuCtxGetCurrent(&context), CUDA_ERROR_NOT_INITIALIZED);
    EXPECT_EQ(cuPointerGetAttribute(&number, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 4096),
              CUDA_ERROR_NOT_INITIALIZED);
}

void init_makes_no_context()
{
    CUdevice device = 0;
    CUdeviceptr address = 0;
    CUstream stream = nullptr;
    CUcontext context = nullptr;
    void* host = nullptr;
    size_t bytes = 0;
    int count = 0;
    int can_access = -1;
    EXPECT_EQ(current_context(), nullptr);
    EXPECT_FALSE(primary_is_active());
    EXPECT_EQ(cuCtxGetDevice(&device), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuCtxPopCurrent(&context), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuMemAlloc(&address, mib), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuMemHostAlloc(&host, mib, 0), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuMemGetInfo(&bytes, &bytes), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuStreamCreate(&stream, 0), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuDevicePrimaryCtxRelease(0), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_CU_OK(cuDeviceGetCount(&count));
    EXPECT_EQ(cuDeviceGet(&device, count), CUDA_ERROR_INVALID_DEVICE);
    EXPECT_CU_OK(cuDeviceCanAccessPeer(&can_access, 0, 0));
    EXPECT_EQ(can_access, 0);
}

void a_forked_child_has_no_driver()
{
    const pid_t child = checked(fork(), "fork");
    if (child == 0) {
        CUcontext context = nullptr;
        EXPECT_EQ(cuCtxGetCurrent(&context), CUDA_ERROR_NOT_INITIALIZED);
        EXPECT_EQ(cuInit(0), CUDA_ERROR_NOT_INITIALIZED);
        _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
}

void report_driver_state()
{
    CUcontext context = nullptr;
    const CUresult state = cuCtxGetCurrent(&context);
    const char* name = nullptr;
    std::cout << (cuGetErrorName(state, &name) == CUDA_SUCCESS ? name : "nameless") << ' '
              << static_cast<int>(state) << ' ';
}

TEST(Driver, ExistsFromInitUntilExitAndNotInAForkedChild)
{
    const RunResult run = run_ranks(1, {.ranks = {{0, {.ending = Ending::exit}}}}, [](Rank&) {
        CHECK_FACT(nothing_works_before_init());
        std::atexit(report_driver_state);
        ASSERT_CU_OK(cuInit(0));
        std::atexit(report_driver_state);
        CHECK_FACT(init_makes_no_context());
        CHECK_FACT(a_forked_child_has_no_driver());
    });
    // Static destructors take their turns in the same way.
    EXPECT_EQ(run.output[0],
              "CUDA_SUCCESS 0 nameless " + std::to_string(CUDA_ERROR_DEINITIALIZED) + " ");
}

TEST(Driver, HasNoDeviceWhenNoneIsVisible)
{
    run_ranks(1, {.environment = {{"CUDA_VISIBLE_DEVICES", ""}}}, [](Rank&) {
        int count = 0;
        EXPECT_EQ(cuInit(0), CUDA_ERROR_NO_DEVICE);
        EXPECT_EQ(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
    });
}

void the_stack_belongs_to_the_thread(CUcontext primary)
{
    CUcontext other = primary;
    EXPECT_CU_OK(on_another_thread([&] { return cuCtxGetCurrent(&other); }));
    EXPECT_EQ(other, nullptr);

    EXPECT_CU_OK(cuCtxPushCurrent(primary));
    EXPECT_CU_OK(cuCtxSetCurrent(nullptr));
    EXPECT_EQ(current_context(), primary);
}

void an_own_context_takes_its_memory_with_it(CUcontext primary)
{
    CUdeviceptr address = 0;
    {
        const OwnContext own;
        EXPECT_EQ(current_context(), own.get());
        EXPECT_NE(id_of(own.get()), id_of(primary));
        EXPECT_CU_OK(cuMemAlloc(&address, mib));
    }
    EXPECT_EQ(current_context(), primary);
    EXPECT_FALSE(is_known_pointer(address));
}

void a_reset_ends_the_context_but_not_its_references(CUcontext primary)
{
    const VmmBuffer vmm({2 * mib});
    const PoolBuffer pooled(mib, by_descriptor);
    const unsigned long long first_id = id_of(primary);
    CUdeviceptr address = 0;
    void* host = nullptr;
    EXPECT_CU_OK(cuMemAlloc(&address, mib));
    EXPECT_CU_OK(cuMemHostAlloc(&host, mib, 0));

    EXPECT_CU_OK(cuDevicePrimaryCtxReset(0));
    unsigned long long id = 0;
    EXPECT_FALSE(primary_is_active());
    EXPECT_EQ(current_context(), primary);
    EXPECT_FALSE(is_known_pointer(address));
    EXPECT_FALSE(is_known_pointer(reinterpret_cast<CUdeviceptr>(host)));
    EXPECT_EQ(cuMemAlloc(&address, mib), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    EXPECT_EQ(cuCtxGetId(primary, &id), CUDA_ERROR_CONTEXT_IS_DESTROYED);

    CUcontext again = nullptr;
    EXPECT_CU_OK(cuDevicePrimaryCtxRetain(&again, 0));
    EXPECT_EQ(again, primary);
    EXPECT_NE(id_of(again), first_id);
    EXPECT_TRUE(is_known_pointer(vmm.address()));
    EXPECT_TRUE(is_known_pointer(pooled.address()));
    EXPECT_CU_OK(cuDevicePrimaryCtxRelease(0));
    EXPECT_TRUE(primary_is_active());
}

TEST(Contexts, OwnWhatIsMadeInThem)
{
    run_ranks(1, [](Rank&) {
        {
            const PrimaryContext primary;
            EXPECT_TRUE(primary_is_active());
            CHECK_FACT(the_stack_belongs_to_the_thread(primary.get()));
            CHECK_FACT(an_own_context_takes_its_memory_with_it(primary.get()));
            CHECK_FACT(a_reset_ends_the_context_but_not_its_references(primary.get()));
        }
        EXPECT_FALSE(primary_is_active());
    });
}

} // namespace
} // namespace ipcx::test
