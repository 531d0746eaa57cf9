// A set of bounded size, which forgets its oldest values.
#pragma once

#include <cstddef>
#include <deque>
#include <set>

namespace ipcx {

// Remembers the last `Limit` distinct values that were added. Iteration goes from the oldest value
// to the newest.
template <typename T, size_t Limit>
class Recent {
public:
    // Adds the value, and returns whether it is new. Adding a value again does not make it younger.
    bool add(const T& value)
    {
        if (!members_.insert(value).second) {
            return false;
        }
        try {
            order_.push_back(value);
        } catch (...) {
            members_.erase(value);
            throw;
        }
        if (order_.size() > Limit) {
            members_.erase(order_.front());
            order_.pop_front();
        }
        return true;
    }

    [[nodiscard]] bool contains(const T& value) const { return members_.contains(value); }
    [[nodiscard]] auto begin() const { return order_.begin(); }
    [[nodiscard]] auto end() const { return order_.end(); }

private:
    std::set<T> members_;
    std::deque<T> order_;
};

} // namespace ipcx
