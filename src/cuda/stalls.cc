#include "cuda/stalls.h"

namespace ipcx::cuda {
namespace {

std::span<const Span> whole_driver_if(bool is_meant)
{
    static constexpr Span no_memory_is_here{0, 1};
    return {&no_memory_is_here, is_meant ? 1U : 0U};
}

} // namespace

Stalling::Stalling(bool stalls) noexcept
    : pass_(FreeGate::of_process(), FreeGate::Side::free, whole_driver_if(stalls),
            Clock::now() + std::chrono::seconds(2))
{
}

DriverHold::DriverHold(bool is_needed) noexcept
    : pass_(FreeGate::of_process(), FreeGate::Side::request_if_clear, whole_driver_if(is_needed))
{
}

} // namespace ipcx::cuda
