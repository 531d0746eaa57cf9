// Assertions on driver calls, which print results by name.
#pragma once

#include <cuda.h>
#include <gtest/gtest.h>

#include <iosfwd>

void PrintTo(CUresult result, std::ostream* stream);

#define EXPECT_CU_OK(call) EXPECT_EQ(call, CUDA_SUCCESS)
#define ASSERT_CU_OK(call) ASSERT_EQ(call, CUDA_SUCCESS)

// Throws, so it also serves in constructors and in functions that return a value.
#define REQUIRE_CU_OK(call) ::ipcx::test::require_success(call, #call, __FILE__, __LINE__)

namespace ipcx::test {

void require_success(CUresult result, const char* call, const char* file, int line);

} // namespace ipcx::test
