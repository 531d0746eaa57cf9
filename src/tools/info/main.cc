// ipcx_info: says whether programs here get ipcx, and if not, why. See docs/tools.md.
#include "config.h"
#include "tools/info/inspect.h"
#include "tools/info/report.h"
#include "tools/info/worker.h"

#include "tools/common/number.h"

#include <CLI/CLI.hpp>

#include <iostream>
#include <unistd.h>

namespace ipcx::info {
namespace {

constexpr const char* footer = R"(Exit status:
0: all memory that CUDA can share goes directly
1: ipcx is not used, or a transfer was staged without need or failed
2: bad arguments
3: ipcx works, but the Open MPI on the path would not use it)";

int run(int count, const char* const* arguments)
{
    CLI::App app("Shows whether UCX uses cuda_ipcx here, by real transfers between two processes.",
                 "ipcx_info");
    app.footer(footer);
    app.set_version_flag("--version", "ipcx_info " PACKAGE_VERSION);
    Options options;
    bool json = false;
    std::vector<int> devices{0};
    int timeout_s = 30;
    app.add_flag("--json", json, "print JSON");
    app.add_option("--ucx", options.ucx,
                   "a UCX's prefix, library folder or libucp (default: the environment's)")
        ->type_name("PATH");
    app.add_option("--devices", devices,
                   "the sender's and the receiver's GPU, such as 0,1 (default: 0)")
        ->delimiter(',')
        ->expected(1, 2)
        ->transform(decimal_between(0, 1023));
    app.add_option("--timeout", timeout_s, "seconds to wait for any one step (default: 30)")
        ->transform(decimal_between(1, 3600));
    try {
        app.parse(count, arguments);
    } catch (const CLI::Success& request) {
        return app.exit(request);
    } catch (const CLI::ParseError& error) {
        throw std::invalid_argument(error.what());
    }
    options.devices = {static_cast<uint32_t>(devices.front()),
                       static_cast<uint32_t>(devices.back())};
    options.timeout = std::chrono::seconds(timeout_s);

    const Findings findings = inspect(options);
    const ExitStatus status = judge(findings);
    if (!(std::cout << (json ? as_json : as_text)(findings, status) << std::flush)) {
        throw std::runtime_error("cannot write the report");
    }
    return status;
}

} // namespace
} // namespace ipcx::info

int main(int count, char** arguments)
{
    using namespace ipcx::info;
    try {
        if (count == 2 && arguments[1] == worker_argument) {
            serve(WorkerSocket(dup(STDIN_FILENO)));
            return EXIT_SUCCESS;
        }
        return run(count, arguments);
    } catch (const std::invalid_argument& error) {
        std::cerr << "ipcx_info: " << error.what() << "\nSee ipcx_info --help.\n";
    } catch (const std::exception& error) {
        std::cerr << "ipcx_info: " << error.what() << '\n';
    }
    return cannot_run;
}
