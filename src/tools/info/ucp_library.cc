#include "tools/info/ucp_library.h"

#include "compat/locate.h"
#include "compat/release.h"
#include "tools/info/locate.h"

#include <dlfcn.h>
#include <stdexcept>

namespace ipcx::info {
namespace {

void* open_library(const std::string& path)
{
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (handle == nullptr) {
        throw std::runtime_error(dlerror());
    }
    return handle;
}

} // namespace

UcpLibrary::UcpLibrary(const std::string& path) : handle_(open_library(path)) {}

void* UcpLibrary::find(const char* name) const
{
    void* symbol = dlsym(handle_, name);
    if (symbol == nullptr) {
        throw std::runtime_error(dlerror());
    }
    return symbol;
}

std::string UcpLibrary::path() const
{
    Dl_info library{};
    dladdr(find("ucp_init_version"), &library);
    return real_path(library.dli_fname);
}

std::string UcpLibrary::why_unknown() const
{
    const Library libuct = library_at(find("uct_release_component_list"));
    const char* why_not = "";
    return recognise(libuct.get(), why_not) != nullptr ? "" : why_not;
}

// UCX prints what it has from the environment and from every ucx.conf.
std::string UcpLibrary::setting(const std::string& name) const
{
    const TextStream stream;
    ucs_config_parser_print_all_opts(stream.file(), UCS_DEFAULT_ENV_PREFIX, UCS_CONFIG_PRINT_CONFIG,
                                     static_cast<ucs_list_link_t*>(find("ucs_config_global_list")),
                                     nullptr);
    for (const std::string& line : split(stream.text(), '\n')) {
        if (line.starts_with(name + "=")) {
            return line.substr(name.size() + 1);
        }
    }
    return "";
}

uint64_t UcpLibrary::counter(const std::string& name) const
{
    std::array<char, 32> digits{};
    ucs_string_buffer_t text;
    ucs_string_buffer_init_fixed(&text, digits.data(), digits.size());
    check(ucs_vfs_path_read_file(("/ipcx/" + name).c_str(), &text), "reading ipcx's counters");
    return std::stoull(digits.data());
}

void UcpLibrary::check(ucs_status_t status, const char* call) const
{
    if (status != UCS_OK) {
        throw std::runtime_error(std::string(call) + " failed: " + ucs_status_string(status));
    }
}

TextStream::TextStream() : file_(open_memstream(&buffer_, &size_))
{
    if (file_ == nullptr) {
        throw std::bad_alloc();
    }
}

TextStream::~TextStream()
{
    std::fclose(file_);
    std::free(buffer_);
}

std::string TextStream::text() const
{
    std::fflush(file_);
    return {buffer_, size_};
}

} // namespace ipcx::info
