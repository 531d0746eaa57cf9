// Giving back a resource that belongs to a context.
#pragma once

#include "cuda/context.h"
#include "cuda/driver.h"
#include "cuda/own_call.h"
#include "util/log.h"
#include "util/status.h"

namespace ipcx::cuda {

// Runs `release`, which returns an Outcome, under `context`. If the context is gone, so is the
// resource. Any other failure is a warning that names what has leaked, and gives false.
template <typename Release>
bool release_in(const Context& context, const char* resource, Release release) noexcept
{
    try {
        const ContextScope scope(context);
        const OwnCall own;
        return release().or_warn(resource);
    } catch (...) {
        const Error error = current_error();
        if (error.status() != Status::no_context) {
            IPCX_LOG(warn, "%s; leaked %s", error.what(), resource);
        }
        return error.status() == Status::no_context;
    }
}

} // namespace ipcx::cuda
