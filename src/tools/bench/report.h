// Rows as text. Each is printed as soon as it is known, so that an interrupted run keeps its part.
#pragma once

#include "tools/bench/row.h"

namespace ipcx::bench {

// Formats rows as a table for a person to read, with a heading for each suite.
class Table {
public:
    // `subjects` are the ipcx contenders. If there are several, each row names its contender.
    Table(const std::vector<Case>& cases, const std::vector<Contender>& subjects);

    std::string format(const Row& row);

private:
    std::string line(const std::vector<std::string>& cells) const;

    size_t name_width_;
    size_t contender_width_ = 0;
    std::string suite_;
};

std::string csv_header();
std::string csv_line(const Row& row);

} // namespace ipcx::bench
