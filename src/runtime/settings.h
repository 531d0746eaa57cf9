// The values of the UCX_CUDA_IPCX_* settings, which uct/settings.h declares and parses.
#pragma once

#include "copy/route.h"
#include "runtime/channel_dispatcher.h"

namespace ipcx {

struct Settings {
    bool enable = true;
    bool replace_builtin = false;
    bool stats = false;
    // The way of copying that the user has forced (see copy/route.h). If this is empty, ipcx
    // chooses one for each batch of transfers.
    std::optional<copy::Engine> engine;
    DispatcherSettings dispatcher;
};

} // namespace ipcx
