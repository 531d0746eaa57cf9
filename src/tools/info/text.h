#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ipcx::info {

using Words = std::vector<std::string>;

// Leaves out empty parts.
Words split(std::string_view text, char separator);

// Empty if it is not set.
std::string variable(const char* name);

// Whether a list as UCX and Open MPI write them admits the name: patterns with commas between
// them, and ^ in front to exclude.
bool list_admits(std::string_view list, const std::string& name);

// Quotes the text, if necessary, so that a shell reads it as one word.
std::string shell_word(const std::string& text);

} // namespace ipcx::info
