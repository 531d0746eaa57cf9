#include "compat/locate.h"

#include "util/descriptor.h"
#include "util/status.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include <algorithm>
#include <array>
#include <climits>
#include <span>
#include <string>
#include <vector>

namespace ipcx {
namespace {

// Only libuct defines it, and nothing interposes it.
constexpr const char* libuct_symbol = "uct_release_component_list";

const void* base_of(const void* address)
{
    Dl_info info{};
    return address != nullptr && dladdr(address, &info) != 0 ? info.dli_fbase : nullptr;
}

// Returns the earliest loaded library that has `part` in its file name, and in which `accept`
// accepts the address of `symbol`.
template <typename Accept>
Library first_loaded(std::string_view part, const char* symbol, Accept accept)
{
    // Collected first: dlopen must not be called while the list is being walked.
    std::vector<std::string> paths;
    dl_iterate_phdr(
        [](dl_phdr_info* object, size_t, void* found) {
            try {
                static_cast<std::vector<std::string>*>(found)->emplace_back(object->dlpi_name);
                return 0;
            } catch (const std::bad_alloc&) {
                return 1;
            }
        },
        &paths);
    for (const std::string& path : paths) {
        const bool has_name = path.find(part, path.rfind('/') + 1) != std::string::npos;
        Library library(has_name ? dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD) : nullptr);
        if (const void* const found = library ? dlsym(library.get(), symbol) : nullptr;
            found != nullptr && accept(found)) {
            return library;
        }
    }
    return nullptr;
}

} // namespace

void CloseLibrary::operator()(void* handle) const
{
    dlclose(handle);
}

Library library_at(const void* address)
{
    Dl_info info{};
    link_map* object = nullptr;
    if (address == nullptr ||
        dladdr1(address, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) {
        return nullptr;
    }
    const bool is_program = object->l_name[0] == '\0';
    return Library(dlopen(is_program ? nullptr : object->l_name, RTLD_LAZY | RTLD_NOLOAD));
}

// The loader knows a library by its file and by its name, so the copy needs a new one of each. The
// descriptor stays open, or the next copy might get its number and so its name.
void* load_copy_of(const Library& library)
{
    link_map* object = nullptr;
    const bool is_known = library && dlinfo(library.get(), RTLD_DI_LINKMAP, &object) == 0;
    const Descriptor file(is_known ? open(object->l_name, O_RDONLY | O_CLOEXEC) : -1);
    if (!file) {
        throw system_error(Status::no_memory, "reading the module's file for a second UCX");
    }
    Descriptor copy(memfd_create("libuct_ipcx.so", MFD_CLOEXEC));
    ssize_t copied = copy ? 1 : -1;
    while (copied > 0) {
        copied = sendfile(copy.get(), file.get(), nullptr, INT_MAX);
    }
    if (copied < 0) {
        throw system_error(Status::no_memory, "copying the module for a second UCX");
    }
    const std::string path = "/proc/self/fd/" + std::to_string(copy.get());
    void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
        throw Error(Status::no_memory, "loading the module for a second UCX: %s", dlerror());
    }
    copy.keep_open();
    return handle;
}

Library loaded_beside(std::string_view part, const char* symbol, const void* address)
{
    return first_loaded(part, symbol,
                        [&](const void* found) { return base_of(found) == base_of(address); });
}

void* first_symbol_in(std::string_view part, const char* symbol)
{
    const Library library = first_loaded(part, symbol, [](const void*) { return true; });
    return library ? dlsym(library.get(), symbol) : nullptr;
}

Library libuct_above(const void* address)
{
    // It may be one of libuct's modules, which are linked to it.
    const Library library = loaded_beside("libuct", "ucs_load_modules", address);
    return library ? library_at(dlsym(library.get(), libuct_symbol)) : nullptr;
}

bool is_called_from(std::string_view prefix)
{
    std::array<void*, 12> callers{};
    const int count = backtrace(callers.data(), static_cast<int>(callers.size()));
    return std::ranges::any_of(std::span(callers).first(count), [&](const void* caller) {
        Dl_info info{};
        const std::string_view path = dladdr(caller, &info) != 0 ? info.dli_fname : "";
        return path.substr(path.rfind('/') + 1).starts_with(prefix);
    });
}

Library libuct_called_from(const void* address)
{
    const Library caller = library_at(address);
    const void* symbol = caller ? dlsym(caller.get(), libuct_symbol) : nullptr;
    symbol = symbol != nullptr ? symbol : dlsym(RTLD_DEFAULT, libuct_symbol);
    // The last search is for a caller that found us with dlsym, as ctypes does.
    return library_at(symbol != nullptr ? symbol : first_symbol_in("libuct", libuct_symbol));
}

} // namespace ipcx
