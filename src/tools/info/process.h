// A child process that is given a limited time, and whose output is kept.
#pragma once

#include "tools/common/child.h"
#include "tools/info/protocol.h"
#include "tools/info/text.h"
#include "util/descriptor.h"

namespace ipcx::info {

// The process has died or is stuck, and is of no more use.
struct Lost : std::runtime_error {
    using std::runtime_error::runtime_error;
};

class Process {
public:
    Process(const Words& command, std::chrono::seconds timeout);
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process();

    // For a worker. `answer` throws what went wrong there.
    void post(const Request& request, const std::string& text = "") const;
    std::string answer();
    std::string ask(const Request& request, const std::string& text = "");

    // For any other program.
    void wait_for_exit();

    // What it has printed since the last call.
    Words new_lines();

private:
    std::string name_;
    std::chrono::seconds timeout_;
    Descriptor output_;
    off_t read_so_far_ = 0;
    std::optional<Child> child_;
};

} // namespace ipcx::info
