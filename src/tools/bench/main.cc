// ipcx_bench: the coordinator, which uses neither CUDA nor UCX itself. See docs/tools.md.
#include "tools/bench/options.h"
#include "tools/bench/report.h"
#include "tools/bench/worker/worker.h"
#include "tools/common/progress.h"

#include <cstring>
#include <fstream>
#include <iostream>
#include <map>
#include <unistd.h>

namespace ipcx::bench {
namespace {

enum ExitStatus : uint8_t { all_ran = 0, case_failed = 1, cannot_run = 2, target_missed = 3 };

using Tally = std::map<Verdict, size_t>;

class Output {
public:
    explicit Output(const Options& options)
        : table_(options.cases, options.runner.subjects), as_csv_(options.csv)
    {
        if (!options.csv_path.empty()) {
            file_.open(options.csv_path);
            if (!(file_ << csv_header())) {
                throw std::runtime_error("cannot write '" + options.csv_path +
                                         "': " + std::strerror(errno));
            }
        }
    }

    // Where remarks go without spoiling the CSV.
    std::ostream& remarks() const { return as_csv_ ? std::cerr : std::cout; }

    void begin(const Runner& runner) const
    {
        remarks() << runner.device_description() << '\n'
                  << (runner.is_simulated()
                          ? "This is simcuda, not a GPU: cases are cut down in size, the bytes are "
                            "checked, and nothing is timed."
                          : "Times are medians, for each operation. A ratio above 1 means that "
                            "ipcx is faster.")
                  << '\n';
        std::cout << (as_csv_ ? csv_header() : "") << std::flush;
    }

    void add(const Row& row)
    {
        std::cout << (as_csv_ ? csv_line(row) : table_.format(row)) << std::flush;
        if (!std::cout || (file_.is_open() && !(file_ << csv_line(row) << std::flush))) {
            throw std::runtime_error(std::string("cannot write results: ") + std::strerror(errno));
        }
    }

private:
    Table table_;
    bool as_csv_;
    std::ofstream file_;
};

std::string summary(const Tally& tally)
{
    std::string text;
    for (const auto& [verdict, count] : tally) {
        text.append(text.empty() ? "" : ", ").append(std::to_string(count)).append(" ");
        text.append(name_of(verdict, verdict_names));
    }
    return text;
}

ExitStatus run_cases(const Options& options)
{
    const auto start = Clock::now();
    Output output(options);
    std::optional<Progress> progress(std::in_place, "starting");
    Runner runner(options.runner);
    progress.reset();
    output.begin(runner);

    Tally tally;
    size_t number = 0;
    for (const Case& benchmark : options.cases) {
        progress.emplace(std::to_string(++number) + "/" + std::to_string(options.cases.size()) +
                         " " + benchmark.name());
        const std::vector<Row> rows = runner.run(benchmark);
        progress.reset();
        for (const Row& row : rows) {
            output.add(row);
            ++tally[row.verdict()];
        }
    }
    output.remarks() << '\n'
                     << summary(tally) << " in " << format_number(seconds_since(start)) << " s"
                     << std::endl;

    if (tally.contains(Verdict::error)) {
        return case_failed;
    }
    return options.require_targets && tally.contains(Verdict::missed) ? target_missed : all_ran;
}

ExitStatus coordinate(int count, const char* const* arguments)
{
    const std::optional<Options> options = parse_options(count, arguments);
    if (!options) {
        return all_ran;
    }
    if (options->list) {
        for (const Case& benchmark : options->cases) {
            std::cout << benchmark.suite << ": " << benchmark.name() << '\n';
        }
        return all_ran;
    }
    return run_cases(*options);
}

} // namespace
} // namespace ipcx::bench

int main(int count, char** arguments)
{
    using namespace ipcx::bench;
    try {
        if (count == 2 && arguments[1] == worker_argument) {
            serve(WorkerSocket(dup(STDIN_FILENO)));
            return all_ran;
        }
        return coordinate(count, arguments);
    } catch (const std::invalid_argument& error) {
        std::cerr << "ipcx_bench: " << error.what() << "\nSee ipcx_bench --help.\n";
    } catch (const std::exception& error) {
        std::cerr << "ipcx_bench: " << error.what() << '\n';
    }
    return cannot_run;
}
