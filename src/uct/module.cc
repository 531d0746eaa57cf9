// The module's two ways in.
#include "uct/component.h"
#include "uct/locate.h"
#include "uct/selection.h"
#include "uct/ucx.h"
#include "util/mutex.h"
#include "util/parse.h"

#include <dlfcn.h>

namespace ipcx::uct {
namespace {

// With an unknown release, only the log's entry point and level are trusted to be as ever.
void log_staying_out(void* libuct, const char* reason)
{
    const char* const enable = std::getenv("UCX_CUDA_IPCX_ENABLE");
    const bool is_wanted = enable == nullptr || parse_switch(enable).value_or(true);
    const ucs_log_level_t level =
        is_wanted && host_has_gpu() ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DEBUG;
    auto* options = static_cast<ucs_global_opts_t*>(dlsym(libuct, "ucs_global_opts"));
    const auto dispatch =
        reinterpret_cast<decltype(&ucs_log_dispatch)>(dlsym(libuct, "ucs_log_dispatch"));
    if (options != nullptr && dispatch != nullptr && options->log_component.log_level >= level) {
        dispatch(__FILE__, __LINE__, "", level, &options->log_component,
                 "cuda_ipcx: staying out of this UCX: %s. Use one UCX, and an ipcx that knows its "
                 "release, or set UCX_CUDA_IPCX_ENABLE=n",
                 reason);
    }
}

void join(Library libuct)
{
    static Mutex mutex{LockRank::module};
    static void* joined = nullptr;
    static void* declined = nullptr;
    const Lock lock(mutex);
    if (!libuct || libuct.get() == joined || libuct.get() == declined) {
        return;
    }
    try {
        if (joined != nullptr) {
            throw Error(Status::driver_error, "the process has another UCX, which came first");
        }
        bind_ucx(libuct.get());
        register_component();
        joined = libuct.release(); // Kept loaded: its lists now point into this module.
    } catch (...) {
        declined = libuct.get();
        log_staying_out(libuct.get(), current_error().what());
    }
}

} // namespace
} // namespace ipcx::uct

// From 1.22 on, UCX calls this after it has found the module in its plugin path.
extern "C" __attribute__((visibility("default"))) ucs_status_t ucs_module_global_init()
{
    using namespace ipcx::uct;
    try {
        join(libuct_above(__builtin_return_address(0)));
    } catch (...) {
        return UCS_ERR_NO_MEMORY;
    }
    return UCS_OK;
}

// Earlier releases load no plugins. With LD_PRELOAD, this takes the place of the call by which
// every user of UCT finds the components, however late and under whatever name UCX was loaded.
extern "C" __attribute__((visibility("default"))) ucs_status_t
uct_query_components(uct_component_h** components, unsigned* num_components)
{
    using namespace ipcx::uct;
    try {
        Library libuct = libuct_called_from(__builtin_return_address(0));
        const auto query = reinterpret_cast<decltype(&uct_query_components)>(
            libuct ? dlsym(libuct.get(), "uct_query_components") : nullptr);
        if (query == nullptr) {
            return UCS_ERR_UNSUPPORTED;
        }
        join(std::move(libuct));
        return query(components, num_components);
    } catch (...) {
        return UCS_ERR_NO_MEMORY;
    }
}
