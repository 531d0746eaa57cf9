#include "tools/bench/worker/kernels.h"

#include <bit>
#include <utility>

asm(".pushsection .rodata\n"
    ".balign 16\n"
    "ipcx_bench_fatbin: .incbin \"" IPCX_BENCH_FATBIN "\"\n"
    ".popsection");
extern "C" const char ipcx_bench_fatbin;

namespace ipcx::bench {
namespace {

constexpr uint32_t threads_per_block = 256;

} // namespace

Kernels::Kernels()
    : sms_(device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)),
      resident_blocks_(sms_ * device_attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) /
                       threads_per_block)
{
    CUmodule module = nullptr;
    IPCX_REQUIRE_CU(cuModuleLoadData, &module, &ipcx_bench_fatbin);
    cleanup_.add([module] { IPCX_ANY_CU(cuModuleUnload, module); });
    IPCX_REQUIRE_CU(cuModuleGetFunction, &occupy_, module, "occupy");
    IPCX_REQUIRE_CU(cuModuleGetFunction, &stencil_, module, "stencil");
    IPCX_REQUIRE_CU(cuModuleGetFunction, &decode_, module, "decode");
}

void Kernels::decode(const Stream& stream, CUdeviceptr matrix) const
{
    constexpr uint32_t threads = 1024;
    // A product's tiles come in powers of two, and so leave a few SMs idle.
    const uint32_t blocks = std::bit_floor(sms_);
    uint64_t size = matrix_size;
    std::array<void*, 2> arguments = {&matrix, &size};
    IPCX_REQUIRE_CU(cuLaunchKernel, decode_, blocks, 1, 1, threads, 1, 1, 0, stream.handle(),
                    arguments.data(), nullptr);
}

void Kernels::occupy(const Stream& stream, std::chrono::nanoseconds time) const
{
    uint64_t nanoseconds = time.count();
    std::array<void*, 1> arguments = {&nanoseconds};
    IPCX_REQUIRE_CU(cuLaunchKernel, occupy_, resident_blocks_, 1, 1, threads_per_block, 1, 1, 0,
                    stream.handle(), arguments.data(), nullptr);
}

void Kernels::stencil(const Stream& stream, CUdeviceptr in, CUdeviceptr out, uint32_t width,
                      uint32_t rows) const
{
    std::array<void*, 3> arguments = {&in, &out, &width};
    IPCX_REQUIRE_CU(cuLaunchKernel, stencil_, (width + threads_per_block - 1) / threads_per_block,
                    rows, 1, threads_per_block, 1, 1, 0, stream.handle(), arguments.data(),
                    nullptr);
}

Load::Load(const Device& device, const Kernels& kernels, CUdeviceptr matrix)
    : feeder_([this, &device, &kernels, matrix](const std::stop_token& stop) {
          try {
              device.make_current();
              feed(stop, kernels, matrix);
          } catch (const std::exception&) {
              failure_ = std::current_exception();
          }
      })
{
    // Lets the first kernel start before anything is timed.
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

// The next step is queued before the last one ends, so the GPU never sees a gap.
void Load::feed(const std::stop_token& stop, const Kernels& kernels, CUdeviceptr matrix)
{
    constexpr int kernels_in_step = 16;
    constexpr size_t steps_ahead = 3;
    const Stream stream;
    Cleanup cleanup;
    std::array<CUevent, steps_ahead + 2> ended{};
    for (CUevent& event : ended) {
        IPCX_REQUIRE_CU(cuEventCreate, &event, CU_EVENT_BLOCKING_SYNC);
        cleanup.add([event] { IPCX_ANY_CU(cuEventDestroy, event); });
    }
    const auto end_of = [&](size_t step) { return ended[step % ended.size()]; };
    for (size_t step = 0; !stop.stop_requested(); ++step) {
        if (step >= steps_ahead) {
            IPCX_REQUIRE_CU(cuEventSynchronize, end_of(step - steps_ahead));
        }
        if (step > steps_ahead && matrix != 0) {
            float milliseconds = 0;
            IPCX_REQUIRE_CU(cuEventElapsedTime, &milliseconds, end_of(step - steps_ahead - 1),
                            end_of(step - steps_ahead));
            const std::lock_guard lock(mutex_);
            step_seconds_ += milliseconds / 1e3;
            ++steps_;
        }
        if (matrix == 0) {
            kernels.occupy(stream, std::chrono::milliseconds(1));
        }
        for (int launch = 0; matrix != 0 && launch < kernels_in_step; ++launch) {
            kernels.decode(stream, matrix);
        }
        IPCX_REQUIRE_CU(cuEventRecord, end_of(step), stream.handle());
    }
    stream.synchronize();
}

double Load::take_mean_step()
{
    const std::lock_guard lock(mutex_);
    const auto steps = static_cast<double>(std::exchange(steps_, 0));
    const double seconds = std::exchange(step_seconds_, 0);
    return steps != 0 ? seconds / steps : 0;
}

void Load::stop()
{
    feeder_.request_stop();
    feeder_.join();
    if (failure_) {
        std::rethrow_exception(failure_);
    }
}

} // namespace ipcx::bench
