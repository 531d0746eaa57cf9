// A line on the terminal that is there for as long as this object.
#pragma once

#include <iostream>
#include <string>
#include <unistd.h>

namespace ipcx::tools {

class Progress {
public:
    explicit Progress(const std::string& text)
    {
        if (on_terminal()) {
            std::cerr << text << " ..." << std::flush;
        }
    }
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;
    ~Progress()
    {
        if (on_terminal()) {
            std::cerr << "\r\033[K" << std::flush;
        }
    }

private:
    static bool on_terminal() { return isatty(STDERR_FILENO) == 1; }
};

} // namespace ipcx::tools
