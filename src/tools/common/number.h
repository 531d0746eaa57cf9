// Whole numbers on a command line.
#pragma once

#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdint>
#include <string>

namespace ipcx::tools {

// For CLI::Option::transform. Left alone, CLI11 reads a leading zero as octal.
inline CLI::Validator decimal_between(uint32_t low, uint32_t high)
{
    const auto check = [range = CLI::Range(low, high)](std::string& text) {
        if (text.find_first_not_of("0123456789") == std::string::npos && !text.empty()) {
            text.erase(0, std::min(text.find_first_not_of('0'), text.size() - 1));
        }
        return range(text);
    };
    return {check, ""};
}

} // namespace ipcx::tools
