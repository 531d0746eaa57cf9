// Closes file descriptors automatically.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <utility>

namespace ipcx {

// Owns one file descriptor, and closes it on destruction. A Descriptor that holds none converts to
// false.
class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int number) : number_(number) {}
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor&& other) noexcept
    {
        std::swap(number_, other.number_);
        return *this;
    }
    ~Descriptor() { reset(); }

    [[nodiscard]] int get() const { return number_; }
    explicit operator bool() const { return number_ >= 0; }

    // Returns a second descriptor for the same file. The result holds none if the process has run
    // out of descriptors.
    [[nodiscard]] Descriptor duplicate() const
    {
        return Descriptor(fcntl(number_, F_DUPFD_CLOEXEC, 0));
    }

    // Gives up the descriptor without closing it.
    void keep_open() { number_ = -1; }

    void reset()
    {
        if (number_ >= 0) {
            ::close(std::exchange(number_, -1));
        }
    }

private:
    int number_ = -1;
};

} // namespace ipcx
