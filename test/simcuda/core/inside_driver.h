#pragma once

#include <utility>

namespace simcuda {

// Marks the thread as running simcuda's code or, with false, the program's code called from there.
class InsideDriver {
public:
    explicit InsideDriver(bool inside = true) : previous_(std::exchange(flag(), inside)) {}
    InsideDriver(const InsideDriver&) = delete;
    InsideDriver& operator=(const InsideDriver&) = delete;
    ~InsideDriver() { flag() = previous_; }

    static bool now() { return flag(); }

private:
    static bool& flag()
    {
        thread_local bool inside = false;
        return inside;
    }

    bool previous_;
};

} // namespace simcuda
