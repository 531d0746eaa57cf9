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

} // namespace ipcx::proxy
