// IPCX_ASSERT, which checks an invariant. Only the sanitizer builds, which define IPCX_CHECKED,
// make these checks. A release build never aborts.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace ipcx {

#ifdef IPCX_CHECKED
inline constexpr bool is_checked_build = true;
#else
inline constexpr bool is_checked_build = false;
#endif

[[noreturn]] inline void fail_assertion(const char* file, unsigned line, const char* condition)
{
    (void)std::fprintf(stderr, "%s:%u: assertion failed: %s\n", file, line, condition);
    std::abort();
}

} // namespace ipcx

#define IPCX_ASSERT(condition)                                                                     \
    (::ipcx::is_checked_build && !(condition)                                                      \
         ? ::ipcx::fail_assertion(__FILE__, __LINE__, #condition)                                  \
         : void())
