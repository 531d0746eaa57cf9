// What the proxy uses of the process that it runs in. All of it outlives the proxy.
#pragma once

#include "copy/op_queue.h"
#include "exporter/exporter.h"
#include "importer/importer.h"

namespace ipcx::proxy {

struct ProxyDependencies {
    channel::Channel& channel;
    exporter::Exporter& exporter;
    importer::Importer& importer;
    copy::Contexts& contexts;
    std::optional<copy::Engine> forced_engine;
};

// VMM and pool memory names no context, and the thread that does the proxy's work may have none. So
// unless a primary context is active, this makes one of the program's own contexts current.
class SomeContext {
public:
    explicit SomeContext(copy::Contexts& contexts)
    {
        if (const auto other = cuda::Context::any() ? std::nullopt : contexts.any()) {
            scope_.emplace(*other);
        }
    }

private:
    std::optional<cuda::ContextScope> scope_;
};

} // namespace ipcx::proxy
