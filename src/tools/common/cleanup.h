// Owns what a constructor has acquired so far, and gives it back in reverse order.
#pragma once

#include <functional>
#include <vector>

namespace ipcx::tools {

class Cleanup {
public:
    Cleanup() = default;
    Cleanup(const Cleanup&) = delete;
    Cleanup& operator=(const Cleanup&) = delete;

    ~Cleanup()
    {
        for (; !steps_.empty(); steps_.pop_back()) {
            steps_.back()();
        }
    }

    // The step must not throw.
    void add(std::function<void()> step) { steps_.push_back(std::move(step)); }

private:
    std::vector<std::function<void()>> steps_;
};

} // namespace ipcx::tools
