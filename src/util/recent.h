#pragma once

#include <cstddef>
#include <deque>
#include <set>

namespace ipcx {

// The last `Limit` distinct values that were added.
template <typename T, size_t Limit>
class Recent {
public:
    // Returns whether the value is new.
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
