// What the proxy's threads use of the process that they run in. It outlives them.
#pragma once

#include "copy/op_queue.h"
#include "exporter/exporter.h"
#include "importer/importer.h"

namespace ipcx::proxy {

struct Process {
    channel::Channel& channel;
    exporter::Exporter& exporter;
    importer::Importer& importer;
    copy::Contexts& contexts;
    copy::ProgressThread& progress_thread;
    std::optional<copy::Engine> forced_engine;
};

// VMM and pool memory names no context, and the proxy's threads have none of their own. So unless a
// primary one is active, this makes one of the program's current.
class SomeContext {
public:
    explicit SomeContext(const Process& process)
    {
        if (const auto other = cuda::Context::any() ? std::nullopt : process.contexts.any()) {
            scope_.emplace(*other);
        }
    }

private:
    std::optional<cuda::ContextScope> scope_;
};

} // namespace ipcx::proxy
