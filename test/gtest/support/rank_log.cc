#include "gtest/support/rank_log.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <iomanip>
#include <sstream>

namespace ipcx::test {
namespace {

Descriptor make_log_file()
{
    Descriptor file(checked(memfd_create("rank-log", MFD_CLOEXEC), "memfd_create"));
    checked(fcntl(file.get(), F_SETFL, O_APPEND), "fcntl");
    return file;
}

std::string contents(const Descriptor& file)
{
    struct stat status {};
    checked(fstat(file.get(), &status), "fstat");
    std::string text(status.st_size, '\0');
    text.resize(checked(pread(file.get(), text.data(), text.size(), 0), "pread"));
    return text;
}

class Forwarder : public testing::EmptyTestEventListener {
public:
    explicit Forwarder(const RankLog& log) : log_(log) {}

    void OnTestPartResult(const testing::TestPartResult& result) override
    {
        if (result.passed()) {
            return;
        }
        Finding finding{Finding::Kind::failure,
                        result.file_name() != nullptr ? result.file_name() : "",
                        result.line_number(), result.message()};
        if (result.skipped()) {
            finding.kind = Finding::Kind::skip;
        } else if (result.fatally_failed()) {
            finding.kind = Finding::Kind::fatal_failure;
        }
        log_.add(finding);
    }

private:
    const RankLog& log_;
};

} // namespace

RankLog::RankLog() : output_(make_log_file()), findings_(make_log_file()) {}

void RankLog::capture() const
{
    checked(dup2(output_.get(), STDOUT_FILENO), "dup2");
    checked(dup2(output_.get(), STDERR_FILENO), "dup2");
    setvbuf(stdout, nullptr, _IONBF, 0);
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new Forwarder(*this));
}

void RankLog::add(const Finding& finding) const
{
    std::ostringstream record;
    record << static_cast<int>(finding.kind) << ' ' << std::quoted(finding.file) << ' '
           << finding.line << ' ' << std::quoted(finding.message) << '\n';
    checked(write(findings_.get(), record.view().data(), record.view().size()), "write");
}

std::string RankLog::output() const
{
    return contents(output_);
}

std::vector<Finding> RankLog::findings() const
{
    std::istringstream records(contents(findings_));
    std::vector<Finding> findings;
    Finding next{};
    int kind = 0;
    while (records >> kind >> std::quoted(next.file) >> next.line >> std::quoted(next.message)) {
        next.kind = static_cast<Finding::Kind>(kind);
        findings.push_back(next);
    }
    return findings;
}

} // namespace ipcx::test
