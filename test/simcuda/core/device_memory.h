// Memory as one piece of running work sees it. Every access is checked, and a bad one throws the
// Failure that becomes the context's sticky error. Used without the driver's lock.
#pragma once

#include "simcuda/core/failure.h"

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>

namespace simcuda {

struct Context;

class DeviceMemory {
public:
    // For a kernel of that context, or with null for a copy.
    explicit DeviceMemory(const Context* accessor);
    DeviceMemory(const DeviceMemory&) = delete;
    DeviceMemory& operator=(const DeviceMemory&) = delete;
    ~DeviceMemory();

    template <typename Value>
    Value load(uint64_t address)
    {
        Value value;
        std::memcpy(&value, aligned(readable(address), address, sizeof(value)), sizeof(value));
        return value;
    }

    template <typename Value>
    void store(uint64_t address, const Value& value)
    {
        std::memcpy(aligned(writable(address), address, sizeof(value)), &value, sizeof(value));
    }

    // For words that the host or other work polls. They also notice memory that has been unmapped
    // since the last access, and a fault elsewhere in the kernel's context.
    uint32_t poll(uint64_t address);
    void publish(uint64_t address, uint32_t value);

    // From the address to the end of its region.
    std::span<std::byte> readable(uint64_t address) { return through(source_, address, false); }
    std::span<std::byte> writable(uint64_t address) { return through(target_, address, true); }

private:
    struct Window {
        uint64_t start = 0;
        size_t size = 0;
        std::shared_ptr<std::byte> bytes;
    };

    static std::byte* aligned(std::span<std::byte> bytes, uint64_t address, size_t size)
    {
        require(address % size == 0, CUDA_ERROR_MISALIGNED_ADDRESS);
        require(bytes.size() >= size, CUDA_ERROR_ILLEGAL_ADDRESS);
        return bytes.data();
    }

    std::span<std::byte> through(Window& window, uint64_t address, bool writes)
    {
        if (address - window.start >= window.size) {
            window = look_up(address, writes);
        }
        const size_t offset = address - window.start;
        return {window.bytes.get() + offset, window.size - offset};
    }

    Window look_up(uint64_t address, bool writes) const;

    const Context* accessor_;
    Window source_;
    Window target_;
};

} // namespace simcuda
