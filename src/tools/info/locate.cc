#include "tools/info/locate.h"

#include <filesystem>
#include <unistd.h>

namespace ipcx::info {
namespace {

namespace fs = std::filesystem;

bool is_file(const fs::path& path)
{
    std::error_code ignored;
    return fs::is_regular_file(path, ignored);
}

std::string own_prefix()
{
    return folder_of(folder_of(real_path("/proc/self/exe")));
}

// Python wheels put a hash in the name.
std::string renamed_libucp_in(const fs::path& folder)
{
    std::error_code ignored;
    for (const auto& file : fs::directory_iterator(folder, ignored)) {
        if (file.path().filename().string().starts_with("libucp-")) {
            return file.path();
        }
    }
    return "";
}

} // namespace

std::string real_path(const std::string& path)
{
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    return error ? path : real.string();
}

std::string folder_of(const std::string& path)
{
    return fs::path(path).parent_path();
}

std::string find_program(const std::string& name)
{
    for (const fs::path folder : split(variable("PATH"), ':')) {
        if (is_file(folder / name) && access((folder / name).c_str(), X_OK) == 0) {
            return folder / name;
        }
    }
    return "";
}

std::string find_module()
{
    Words folders = split(variable("UCX_PLUGIN_PATH"), ':');
    // Installed, installed and moved, or in a build folder or bundle.
    for (const char* folder : {"/lib/ucx", "/lib64/ucx", "/../lib/ucx"}) {
        folders.push_back(own_prefix() + folder);
    }
    folders.emplace_back(IPCX_MODULE_DIR);
    for (const fs::path folder : folders) {
        if (is_file(folder / module_name)) {
            return real_path(folder / module_name);
        }
    }
    return "";
}

std::string find_libucp_in(const std::string& place)
{
    if (is_file(place)) {
        return real_path(place);
    }
    for (const char* below : {".", "lib", "lib64"}) {
        const fs::path folder = fs::path(place) / below;
        const fs::path usual = folder / "libucp.so.0";
        if (const std::string found = is_file(usual) ? usual.string() : renamed_libucp_in(folder);
            !found.empty()) {
            return real_path(found);
        }
    }
    return "";
}

Words libucp_candidates()
{
    Words places = split(variable("LD_LIBRARY_PATH"), ':');
    if (const std::string ucx_info = find_program("ucx_info"); !ucx_info.empty()) {
        places.push_back(folder_of(folder_of(real_path(ucx_info))));
    }
    places.push_back(own_prefix());
    for (const std::string& place : places) {
        if (const std::string found = find_libucp_in(place); !found.empty()) {
            return {found};
        }
    }
    return {"libucp.so.0", IPCX_UCX_LIBDIR "/libucp.so.0"};
}

} // namespace ipcx::info
