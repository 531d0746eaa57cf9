// A growing ring buffer.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace ipcx {

// A first-in, first-out queue in which an element keeps its index for as long as it is queued. The
// indices only rise: `head` is the index of the oldest element, and `tail` is the index that the
// next element will get. A Ring allocates memory only to grow beyond its largest size so far.
template <typename T>
class Ring {
public:
    [[nodiscard]] uint64_t head() const { return head_; }
    [[nodiscard]] uint64_t tail() const { return tail_; }
    [[nodiscard]] uint64_t size() const { return tail_ - head_; }
    [[nodiscard]] bool empty() const { return head_ == tail_; }

    T& operator[](uint64_t index) { return slots_[index & mask_]; }
    const T& operator[](uint64_t index) const { return slots_[index & mask_]; }
    T& front() { return (*this)[head_]; }
    T& back() { return (*this)[tail_ - 1]; }

    // Allocates ahead, so that the next `more` pushes cannot fail.
    void make_room(uint64_t more) { reserve(size() + more); }

    void reserve(uint64_t capacity)
    {
        if (capacity > capacity_) {
            grow(std::bit_ceil(capacity));
        }
    }

    T& push(const T& value)
    {
        make_room(1);
        return (*this)[tail_++] = value;
    }

    // Appends an element without assigning to it, so the element holds whatever was last stored in
    // its place. The caller must have made room for it.
    T& push() { return (*this)[tail_++]; }

    T pop() { return (*this)[head_++]; }

    // Drops all elements before `index`.
    void pop_until(uint64_t index) { head_ = index; }

private:
    void grow(uint64_t capacity)
    {
        std::vector<T> larger(std::max<uint64_t>(4, capacity));
        for (uint64_t index = head_; index != tail_; ++index) {
            larger[index & (larger.size() - 1)] = (*this)[index];
        }
        slots_.swap(larger);
        capacity_ = slots_.size();
        mask_ = capacity_ - 1;
    }

    std::vector<T> slots_;
    uint64_t capacity_ = 0;
    uint64_t mask_ = 0;
    uint64_t head_ = 0;
    uint64_t tail_ = 0;
};

} // namespace ipcx
