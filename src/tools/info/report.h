// The findings, for a person or for a program.
#pragma once

#include "tools/info/findings.h"

namespace ipcx::info {

std::string as_text(const Findings& findings, ExitStatus status);
std::string as_json(const Findings& findings, ExitStatus status);

} // namespace ipcx::info
