// What the proxy (see proxies.h) needs from the rest of the process: other parts of ipcx, and a
// CUDA context.
#pragma once

#include "copy/op_queue.h"
#include "exporter/exporter.h"
#include "importer/importer.h"

namespace ipcx::proxy {

// The other parts of ipcx that the proxy calls. All of them outlive the proxy.
struct ProxyDependencies {
    channel::Channel& channel;
    exporter::Exporter& exporter;
    importer::Importer& importer;
    copy::Contexts& contexts;

    // The way of copying (see copy/route.h) that the user has chosen with UCX_CUDA_IPCX_ENGINE, or
    // nothing for `auto`.
    std::optional<copy::Engine> forced_engine;
};

// Ensures that the calling thread can find a CUDA context while this object lives. VMM and pool
// memory belongs to no context, and the thread that does the proxy's work may have no current one.
// If the thread has none and no primary context is active, the constructor makes one of the
// program's own contexts current, provided that ipcx knows of one.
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
