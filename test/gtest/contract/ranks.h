// The ranks of a test in which one process maps the memory of another.
#pragma once

namespace ipcx::test {

inline constexpr int owner = 0;
inline constexpr int importer = 1;

} // namespace ipcx::test
