#include "gtest/support/kernels.h"

#include "gtest/support/cuda_check.h"

#include <array>
#include <atomic>

namespace ipcx::test {
namespace {

constexpr size_t release_word = 0;
constexpr size_t status_word = 1;

// Divides the threads that an SM holds, on every architecture.
constexpr unsigned holding_block_size = 512;

// In test_wait, each block's first thread polls while the others keep their places at the barrier.
// The last block reports, because it is the last to get an SM.
constexpr const char* test_ptx = R"(
.version 7.0
.target sm_70
.address_size 64

.visible .entry test_wait(.param .u64 word, .param .u32 value, .param .u64 status,
                          .param .u64 limit_ns)
{
    .reg .pred %follower, %reports, %released, %in_time;
    .reg .u32 %thread, %block, %blocks, %wanted, %seen, %outcome;
    .reg .u64 %word_address, %status_address, %deadline, %now;

    mov.u32 %thread, %tid.x;
    setp.ne.u32 %follower, %thread, 0;
    @%follower bra DONE;

    ld.param.u64 %word_address, [word];
    ld.param.u32 %wanted, [value];
    ld.param.u64 %status_address, [status];
    ld.param.u64 %deadline, [limit_ns];
    mov.u64 %now, %globaltimer;
    add.u64 %deadline, %deadline, %now;
    mov.u32 %block, %ctaid.x;
    mov.u32 %blocks, %nctaid.x;
    add.u32 %block, %block, 1;
    setp.eq.u32 %reports, %block, %blocks;
    @%reports st.volatile.global.u32 [%status_address], 1;
    membar.sys;
POLL:
    ld.volatile.global.u32 %seen, [%word_address];
    setp.eq.u32 %released, %seen, %wanted;
    @%released bra REPORT;
    nanosleep.u32 20000;
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %in_time, %now, %deadline;
    @%in_time bra POLL;
REPORT:
    selp.u32 %outcome, 2, 3, %released;
    @%reports st.volatile.global.u32 [%status_address], %outcome;
DONE:
    barrier.sync 0;
    ret;
}

.visible .entry test_move_word(.param .u64 to, .param .u64 from)
{
    .reg .u32 %moved;
    .reg .u64 %to_address, %from_address;

    ld.param.u64 %to_address, [to];
    ld.param.u64 %from_address, [from];
    ld.volatile.global.u32 %moved, [%from_address];
    st.volatile.global.u32 [%to_address], %moved;
    ret;
}

.visible .entry test_nothing(.param .u64 unused)
{
    ret;
}
)";

} // namespace

TestModule::TestModule()
{
    REQUIRE_CU_OK(cuModuleLoadData(&module_, test_ptx));
    REQUIRE_CU_OK(cuModuleGetFunction(&wait_, module_, simcuda::test_kernels::wait_name));
    REQUIRE_CU_OK(cuModuleGetFunction(&move_word_, module_, simcuda::test_kernels::move_word_name));
}

TestModule::~TestModule()
{
    cuModuleUnload(module_);
}

const char* TestModule::ptx()
{
    return test_ptx;
}

CUresult TestModule::move_word(CUdeviceptr to, CUdeviceptr from, CUstream stream) const
{
    std::array<void*, 2> parameters{&to, &from};
    return cuLaunchKernel(move_word_, 1, 1, 1, 1, 1, 1, 0, stream, parameters.data(), nullptr);
}

void TestModule::launch_unloaded(CUstream stream) const
{
    CUfunction nothing = nullptr;
    uint64_t unused = 0;
    void* parameter = &unused;
    REQUIRE_CU_OK(cuModuleGetFunction(&nothing, module_, simcuda::test_kernels::nothing_name));
    REQUIRE_CU_OK(cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 1, 0, stream, &parameter, nullptr));
}

WaitingKernel::~WaitingKernel()
{
    release();
    cuStreamSynchronize(stream());
}

void WaitingKernel::start(const WaitOptions& options)
{
    value_ = options.value;
    std::atomic_ref(word(release_word)).store(~value_);
    std::atomic_ref(word(status_word)).store(static_cast<uint32_t>(Status::pending));

    unsigned blocks = 1;
    unsigned threads = 1;
    if (options.hold_every_sm) {
        threads = holding_block_size;
        blocks = device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                 device_attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / threads;
    }
    auto watched =
        options.word != 0 ? options.word : reinterpret_cast<CUdeviceptr>(&word(release_word));
    auto reported = reinterpret_cast<CUdeviceptr>(&word(status_word));
    uint64_t limit_ns = std::chrono::nanoseconds(options.time_limit).count();
    std::array<void*, 4> parameters{&watched, &value_, &reported, &limit_ns};
    REQUIRE_CU_OK(cuLaunchKernel(module_.wait(), blocks, 1, 1, threads, 1, 1, 0, stream(),
                                 parameters.data(), nullptr));
    if (!eventually([this] { return status() != Status::pending; })) {
        throw std::runtime_error("the waiting kernel did not start");
    }
}

void WaitingKernel::release() const
{
    std::atomic_ref(word(release_word)).store(value_);
}

WaitingKernel::Status WaitingKernel::status() const
{
    return static_cast<Status>(std::atomic_ref(word(status_word)).load());
}

bool WaitingKernel::finish() const
{
    release();
    REQUIRE_CU_OK(cuStreamSynchronize(stream()));
    return status() == Status::released;
}

} // namespace ipcx::test
