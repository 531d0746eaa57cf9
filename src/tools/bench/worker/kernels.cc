#include "tools/bench/worker/kernels.h"

asm(".pushsection .rodata\n"
    ".balign 16\n"
    "ipcx_bench_fatbin: .incbin \"" IPCX_BENCH_FATBIN "\"\n"
    ".popsection");
extern "C" const char ipcx_bench_fatbin;

namespace ipcx::bench {
namespace {

constexpr uint32_t threads_per_block = 256;

// The next kernel is queued before the last one ends, so the GPU never sees a gap.
void feed(const std::stop_token& stop, const Kernels& kernels)
{
    const Stream stream;
    Cleanup cleanup;
    std::array<CUevent, 3> ended{};
    for (CUevent& event : ended) {
        IPCX_REQUIRE_CU(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC);
        cleanup.add([event] { IPCX_ANY_CU(cuEventDestroy, event); });
    }
    for (size_t turn = 0; !stop.stop_requested(); turn = (turn + 1) % ended.size()) {
        IPCX_REQUIRE_CU(cuEventSynchronize, ended[turn]);
        kernels.occupy(stream, std::chrono::milliseconds(1));
        IPCX_REQUIRE_CU(cuEventRecord, ended[turn], stream.handle());
    }
    stream.synchronize();
}

} // namespace

Kernels::Kernels()
    : resident_blocks_(device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                       device_attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) /
                       threads_per_block)
{
    CUmodule module = nullptr;
    IPCX_REQUIRE_CU(cuModuleLoadData, &module, &ipcx_bench_fatbin);
    cleanup_.add([module] { IPCX_ANY_CU(cuModuleUnload, module); });
    IPCX_REQUIRE_CU(cuModuleGetFunction, &occupy_, module, "occupy");
    IPCX_REQUIRE_CU(cuModuleGetFunction, &stencil_, module, "stencil");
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

Load::Load(const Device& device, const Kernels& kernels)
    : feeder_([this, &device, &kernels](const std::stop_token& stop) {
          try {
              device.make_current();
              feed(stop, kernels);
          } catch (const std::exception&) {
              failure_ = std::current_exception();
          }
      })
{
    // Lets the first kernel start before anything is timed.
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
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
