#pragma once

namespace ipcx::cuda {

// Marks this thread's driver calls as ipcx's own, which the memory hooks pass over.
class OwnCall {
public:
    OwnCall() noexcept { ++depth_; }
    OwnCall(const OwnCall&) = delete;
    OwnCall& operator=(const OwnCall&) = delete;
    ~OwnCall() { --depth_; }

    static bool is_active() { return depth_ != 0; }

private:
    static inline thread_local unsigned depth_ = 0;
};

} // namespace ipcx::cuda
