#include "tools/info/open_mpi.h"

#include "tools/info/locate.h"
#include "tools/info/process.h"

#include <algorithm>
#include <filesystem>

namespace ipcx::info {
namespace {

// What "ompi_info --parsable" prints, which takes in the environment and every parameter file.
class Report {
public:
    explicit Report(Words lines) : lines_(std::move(lines)) {}

    std::string after(const std::string& start) const
    {
        const auto line = std::ranges::find_if(
            lines_, [&](const std::string& text) { return text.starts_with(start); });
        return line != lines_.end() ? line->substr(start.size()) : "";
    }

    std::string parameter(const std::string& component, const std::string& name) const
    {
        return after("mca:" + component + ":param:" + name + ":value:");
    }

private:
    Words lines_;
};

// Open MPI matches its device list against the drivers of the RDMA adapters.
bool has_listed_adapter(const std::string& list)
{
    std::error_code ignored;
    for (const auto& adapter :
         std::filesystem::directory_iterator("/sys/class/infiniband", ignored)) {
        const auto driver =
            std::filesystem::read_symlink(adapter.path() / "device/driver", ignored);
        if (list_admits(list, driver.filename())) {
            return true;
        }
    }
    return false;
}

Problem find_problem(const Report& report, const Words& transports)
{
    const std::string pml = report.parameter("pml:base", "pml");
    if (!list_admits(pml, "ucx")) {
        return {"its parameter pml is " + pml, "export OMPI_MCA_pml=ucx"};
    }
    if (report.after("mca:pml:ucx:version:").empty()) {
        return {"it was built without UCX", "Use an Open MPI that was configured --with-ucx"};
    }

    std::string causes;
    std::string cure = "export";
    const auto add = [&](const std::string& cause, const char* setting) {
        causes += (causes.empty() ? "" : "; ") + cause;
        cure += std::string(" OMPI_MCA_") + setting;
    };
    const std::string tls = report.parameter("pml:ucx", "pml_ucx_tls");
    const std::string devices = report.parameter("pml:ucx", "pml_ucx_devices");
    const bool has_adapter = has_listed_adapter(devices);
    if (!has_adapter && !transports.empty() &&
        std::ranges::none_of(transports,
                             [&](const auto& name) { return list_admits(tls, name); })) {
        add("UCX has none of the transports in pml_ucx_tls", "pml_ucx_tls=any");
    }
    if (!has_adapter && devices != "any" && list_admits(pml, "ob1")) {
        add("without a Mellanox adapter it prefers its own ob1 to UCX", "pml_ucx_devices=any");
    }
    if (report.parameter("opal:base", "opal_built_with_cuda_support") == "true" &&
        report.parameter("opal:base", "opal_cuda_support") == "false") {
        add("its CUDA support is turned off", "opal_cuda_support=1");
    }
    return causes.empty() ? Problem{} : Problem{causes, cure};
}

} // namespace

std::optional<OpenMpi> inspect_open_mpi(const Ucx& ucx, const Words& transports,
                                        std::chrono::seconds timeout)
{
    const std::string ompi_info = find_program("ompi_info");
    if (ompi_info.empty()) {
        return std::nullopt;
    }
    OpenMpi mpi;
    mpi.prefix = folder_of(folder_of(real_path(ompi_info)));
    Process process({ompi_info, "--parsable", "--all"}, timeout);
    try {
        process.wait_for_exit();
    } catch (const Lost& error) {
        mpi.problem = {error.what(), "Raise --timeout"};
        return mpi;
    }
    const Report report(process.new_lines());
    mpi.version = report.after("ompi:version:full:");
    mpi.problem = mpi.version.empty()
                      ? Problem{"its ompi_info does not work", "Run " + shell_word(ompi_info)}
                      : find_problem(report, transports);

    if (const std::string own = find_libucp_in(mpi.prefix); !own.empty() && own != ucx.library) {
        mpi.remark = "Another UCX lies beside it. To inspect that: ipcx_info --ucx " +
                     shell_word(mpi.prefix);
    }
    return mpi;
}

} // namespace ipcx::info
