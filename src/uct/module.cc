// The module's ways in.
//
// One instance of the module serves one UCX. A process may have several, such as MPI's and NIXL's.
// For each later one the module loads a copy of itself. The instances share only what
// util/process_wide.h lists.
#include "compat/locate.h"
#include "compat/ucx.h"
#include "uct/component.h"
#include "uct/selection.h"
#include "util/mutex.h"
#include "util/parse.h"
#include "util/process_wide.h"
#include "util/symbol.h"

#include <dlfcn.h>

#include <algorithm>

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
                 "cuda_ipcx: staying out of this UCX: %s. ipcx knows UCX 1.19 to 1.23. To do "
                 "without it, set UCX_CUDA_IPCX_ENABLE=n",
                 reason);
    }
}

// Each UCX may also have loaded a file of its own, as it does from a wheel.
void meet_first_instance()
{
    if (void* const query = first_symbol_in("libuct_ipcx", "ipcx_process_wide_v1")) {
        share_process_wide(*static_cast<ProcessWide*>(reinterpret_cast<void* (*)()>(query)()));
    }
}

void join(Library libuct)
{
    static Mutex mutex{LockRank::module};
    static auto* const seen = new std::vector<void*>; // Threads may outlive exit.
    const Lock lock(mutex);
    if (!libuct || std::ranges::count(*seen, libuct.get()) != 0) {
        return;
    }
    seen->push_back(libuct.get());
    void* const library =
        libuct.release(); // Kept loaded, since its lists will point into a module.
    try {
        if (has_component(library, "cuda_ipcx")) {
            return; // Another installation of ipcx came first.
        }
        if (ucx.release == nullptr) {
            meet_first_instance();
            bind_ucx(library);
            register_component();
        } else {
            void (*join_copy)(void*) = nullptr;
            resolve(load_copy_of(library_at(&mutex)), "ipcx_join", join_copy, "the module lacks");
            join_copy(library);
        }
    } catch (...) {
        log_staying_out(library, current_error().what());
    }
}

} // namespace
} // namespace ipcx::uct

// By this the module hands a libuct to a copy of itself.
extern "C" __attribute__((visibility("default"))) void ipcx_join(void* libuct)
{
    ipcx::uct::join(ipcx::Library(libuct));
}

extern "C" __attribute__((visibility("default"))) void* ipcx_process_wide_v1()
{
    return &ipcx::process_wide();
}

// From 1.22 on, UCX calls this after it has found the module in its plugin path.
extern "C" __attribute__((visibility("default"))) ucs_status_t ucs_module_global_init()
{
    using namespace ipcx;
    using uct::join;
    try {
        join(libuct_above(__builtin_return_address(0)));
    } catch (...) {
        return UCS_ERR_NO_MEMORY;
    }
    return UCS_OK;
}

// Earlier releases load no plugins. Where the module is preloaded, this takes the place of the call
// by which every user of UCT finds the components, however late and under whatever name UCX was
// loaded.
extern "C" __attribute__((visibility("default"))) ucs_status_t
uct_query_components(uct_component_h** components, unsigned* num_components)
{
    using namespace ipcx;
    using uct::join;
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
