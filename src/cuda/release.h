// Releases a driver resource that belongs to a context, without throwing.
#pragma once

#include "cuda/context.h"
#include "cuda/driver.h"
#include "cuda/own_call.h"
#include "util/log.h"
#include "util/status.h"

namespace ipcx::cuda {

// Makes `context` current and calls `release`, which must return an Outcome. Returns true if the
// resource is released, or if the context is gone and has taken the resource with it. After any
// other failure, logs a warning that names the leaked `resource`, and returns false.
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
