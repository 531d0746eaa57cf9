// Delays the creation of resources that speed a transfer up, but that a transfer can do without.
#pragma once

#include "util/clock.h"
#include "util/log.h"
#include "util/status.h"

#include <memory>

namespace ipcx::copy {

// Owns an object that is created at its first use. A failed creation is tried again after a second.
template <typename T>
class Lazy {
public:
    // Gives the object, and first calls `make`, which returns a unique_ptr, if there is none.
    // Returns null if `make` throws, or has thrown within the last second.
    template <typename Make>
    T* get(Make make) noexcept
    {
        if (!value_ && Clock::now() >= next_try_) {
            try {
                value_ = make();
            } catch (...) {
                IPCX_LOG(diag, "transfers take a slower way for now: %s", current_error().what());
                next_try_ = Clock::now() + std::chrono::seconds(1);
            }
        }
        return value_.get();
    }

    [[nodiscard]] T* existing() const { return value_.get(); }

private:
    std::unique_ptr<T> value_;
    Time next_try_;
};

} // namespace ipcx::copy
