#pragma once

#include <cstdio>
#include <cstdlib>

// libFuzzer keeps the input that aborts.
#define FUZZ_REQUIRE(condition)                                                                    \
    ((condition)                                                                                   \
         ? void()                                                                                  \
         : (std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), std::abort()))
