// One end of a socket pair between two test processes.
#pragma once

#include "gtest/support/descriptor.h"

#include <cstddef>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace ipcx::test {

struct LinkClosed : std::runtime_error {
    LinkClosed() : std::runtime_error("the rank at the other end has gone") {}
};

class Link {
public:
    Link() = default;
    static std::pair<Link, Link> make_pair();

    void write(const void* data, size_t size) const;
    void read(void* data, size_t size) const;
    void write_descriptor(int passed) const;
    Descriptor read_descriptor() const;

    template <typename Value>
    void write_value(const Value& value) const
    {
        static_assert(std::is_trivially_copyable_v<Value>);
        write(&value, sizeof(value));
    }

    template <typename Value>
    Value read_value() const
    {
        static_assert(std::is_trivially_copyable_v<Value>);
        Value value{};
        read(&value, sizeof(value));
        return value;
    }

    int fd() const { return socket_.get(); }

private:
    explicit Link(int fd) : socket_(fd) {}

    Descriptor socket_;
};

} // namespace ipcx::test
