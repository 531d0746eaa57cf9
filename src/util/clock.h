// The monotonic clock by which ipcx measures durations and sets deadlines.
#pragma once

#include <chrono>

namespace ipcx {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline double seconds(Duration duration)
{
    return std::chrono::duration<double>(duration).count();
}

} // namespace ipcx
