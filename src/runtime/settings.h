// The values of the UCX_CUDA_IPCX_* settings, which uct/settings.h declares and parses.
#pragma once

#include "copy/route.h"
#include "runtime/channel_dispatcher.h"

namespace ipcx {

struct Settings {
    bool enable = true;
    bool replace_builtin = false;
    bool stats = false;
    std::optional<copy::Engine> engine; // If this is empty, an engine is chosen for each batch.
    DispatcherSettings dispatcher;
};

} // namespace ipcx
