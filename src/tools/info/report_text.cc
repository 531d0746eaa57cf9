#include "config.h"
#include "tools/info/report.h"
#include "tools/info/text.h"

#include <algorithm>

namespace ipcx::info {
namespace {

constexpr size_t screen_width = 100;
constexpr size_t label_width = 21;

class Page {
public:
    // Control characters in a path or a setting must not reach the terminal.
    void add(const std::string& label, std::string text, bool wraps = true)
    {
        std::ranges::replace_if(
            text, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, '?');
        std::string line = label;
        line.resize(label_width - 1, ' ');
        for (const std::string& word : wraps ? split(text, ' ') : Words{text}) {
            if (line.size() >= label_width && line.size() + 1 + word.size() > screen_width) {
                text_ += line + '\n';
                line.assign(label_width - 1, ' ');
            }
            line += ' ' + word;
        }
        text_ += line + '\n';
    }

    void add(const Problem& problem)
    {
        if (problem) {
            add("  problem", problem.cause);
            add_cure(problem.cure);
        }
    }

    // A command stays on one line, to be copied.
    void add_cure(const std::string& cure)
    {
        if (!cure.empty()) {
            add("  cure", cure, !cure.starts_with("export "));
        }
    }

    void add_paragraph(const std::string& line) { text_ += '\n' + line + '\n'; }
    const std::string& text() const { return text_; }

private:
    std::string text_;
};

void add_plugin(Page& page, const Plugin& plugin)
{
    const std::string state = plugin.active ? "active" : "loaded, but not active";
    page.add("ipcx " PACKAGE_VERSION,
             plugin.path.empty()
                 ? "not in use"
                 : state + (plugin.preloaded ? ", by LD_PRELOAD of " : ", from ") + plugin.path);
    if (plugin.replaces_builtin) {
        page.add("",
                 "It replaces cuda_ipc, which gives up multi-node NVLink and UCX's GPU-side API.");
    }
    page.add(plugin.problem);
}

// GPUs of one model share a line, so that eight of them still fit the screen.
void add_driver(Page& page, const CudaDriver& driver)
{
    page.add("CUDA driver", driver.problem ? "not usable" : driver.version);
    page.add(driver.problem);
    const std::vector<Gpu>& gpus = driver.gpus;
    for (size_t first = 0, last = 0; first < gpus.size(); first = ++last) {
        while (last + 1 < gpus.size() && gpus[last + 1].name == gpus[first].name &&
               gpus[last + 1].bytes == gpus[first].bytes) {
            ++last;
        }
        page.add("GPU " + std::to_string(first) + (last > first ? "-" + std::to_string(last) : ""),
                 gpus[first].name + ", " + std::to_string(gpus[first].bytes >> 20U) + " MiB");
    }
}

void add_open_mpi(Page& page, const OpenMpi& mpi)
{
    page.add("Open MPI " + mpi.version,
             (mpi.problem ? "would not use ipcx, in " : "would use UCX, in ") + mpi.prefix);
    page.add(mpi.problem);
    if (!mpi.remark.empty()) {
        page.add("", mpi.remark);
    }
}

void add_transfers(Page& page, const Findings& findings)
{
    page.add_paragraph(std::to_string(transfer_size >> 20U) + " MiB from a process on GPU " +
                       std::to_string(findings.devices[0]) + " to one on GPU " +
                       std::to_string(findings.devices[1]) + ", with every byte checked:");
    for (const Transfer& transfer : findings.transfers) {
        page.add(transfer.kind.title, path_names.at(static_cast<size_t>(transfer.path)) +
                                          (transfer.problem ? ": " + transfer.problem.cause : ""));
        page.add_cure(transfer.problem.cure);
    }
}

const char* conclusion(const Findings& findings, ExitStatus status)
{
    if (status == not_direct) {
        return findings.plugin.active ? "Memory that should go directly does not."
                                      : "Programs in this environment do not use ipcx.";
    }
    if (!findings.warnings.empty()) {
        return "Programs in this environment use ipcx, and print the warnings above.";
    }
    return status == not_in_open_mpi ? "ipcx works, but Open MPI would not use it."
                                     : "ipcx works: all memory that CUDA can share goes directly.";
}

} // namespace

std::string as_text(const Findings& findings, ExitStatus status)
{
    Page page;
    const Ucx& ucx = findings.ucx;
    page.add("UCX " + ucx.version, ucx.library.empty() ? "not found" : ucx.library);
    page.add(ucx.problem);
    for (const std::string& warning : findings.warnings) {
        page.add("  warning", warning);
    }
    add_plugin(page, findings.plugin);
    add_driver(page, findings.driver);
    if (findings.open_mpi) {
        add_open_mpi(page, *findings.open_mpi);
    }
    if (!findings.transfers.empty()) {
        add_transfers(page, findings);
    }
    page.add_paragraph(conclusion(findings, status));
    return page.text();
}

} // namespace ipcx::info
