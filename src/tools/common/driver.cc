#include "tools/common/driver.h"

#include "tools/common/worker_socket.h"
#include "util/symbol.h"

namespace ipcx::tools {

void* driver_function(const char* name)
{
    try {
        [[maybe_unused]] static const bool is_loaded = (cuda::load_driver(), true);
    } catch (const Error& error) {
        if (cuda::driver.library == nullptr) {
            throw Unsupported(error.what());
        }
        throw;
    }
    void* function = nullptr;
    resolve(cuda::driver.library, name, function, "the CUDA driver has no");
    return function;
}

void require(cuda::Outcome outcome)
{
    if (outcome.result == CUDA_ERROR_NOT_SUPPORTED) {
        throw Unsupported(std::string(outcome.call) + " is not supported");
    }
    outcome.or_throw();
}

} // namespace ipcx::tools
