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

    // These three functions talk to a child that is a worker process (see worker.h). If a request
    // has failed in the child, `answer` throws the child's error.
    void post(const InfoRequest& request, const std::string& text = "") const;
    std::string answer();
    std::string ask(const InfoRequest& request, const std::string& text = "");

    // Waits for a child that is not a worker process. Throws Lost if the time runs out.
    void wait_for_exit();

    // Returns the lines that the child has printed since the last call.
    Words new_lines();

private:
    std::string name_;
    std::chrono::seconds timeout_;
    Descriptor output_;
    off_t read_so_far_ = 0;
    std::optional<Child> child_;
};

} // namespace ipcx::info
