// What a rank leaves behind for the parent. It is written at once, so a crash loses nothing.
#pragma once

#include "gtest/support/descriptor.h"

#include <string>
#include <vector>

namespace ipcx::test {

struct Finding {
    enum class Kind { failure, fatal_failure, skip, lost_peer } kind;
    std::string file;
    int line;
    std::string message;
};

class RankLog {
public:
    RankLog();

    // In the rank: sends stdout, stderr and GoogleTest's results here from now on.
    void capture() const;
    void add(const Finding& finding) const;

    std::string output() const;
    std::vector<Finding> findings() const;

private:
    Descriptor output_;
    Descriptor findings_;
};

} // namespace ipcx::test
