#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace ipcx::test {

struct Namespaces {
    bool pid = false;
    bool network = false;
};

// Why this host does not let a process have them, if it does not.
std::optional<std::string> why_not_permitted(Namespaces namespaces);

// Like fork, with the child in new namespaces: it sees its own /proc and a working loopback.
pid_t fork_into(Namespaces namespaces);

} // namespace ipcx::test
