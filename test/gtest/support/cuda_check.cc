#include "gtest/support/cuda_check.h"

#include <sstream>

void PrintTo(CUresult result, std::ostream* stream)
{
    const char* name = nullptr;
    if (cuGetErrorName(result, &name) == CUDA_SUCCESS) {
        *stream << name;
    } else {
        *stream << "CUresult " << static_cast<int>(result);
    }
}

namespace ipcx::test {

void require_success(CUresult result, const char* call, const char* file, int line)
{
    if (result != CUDA_SUCCESS) {
        std::ostringstream message;
        message << file << ':' << line << ": " << call << " gave "
                << testing::PrintToString(result);
        throw std::runtime_error(message.str());
    }
}

} // namespace ipcx::test
