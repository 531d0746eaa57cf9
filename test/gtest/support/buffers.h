// Owners of each kind of GPU memory, on the current context's device. A kind that the device lacks
// skips the test.
#pragma once

#include "gtest/support/context.h"
#include "gtest/support/rank.h"

#include <gtest/gtest.h>

#include <memory>

namespace ipcx::test {

inline constexpr size_t kib = 1024;
inline constexpr size_t mib = 1024 * kib;
inline constexpr size_t gib = 1024 * mib;

Bytes random_bytes(size_t size, uint64_t seed);

inline std::span<const uint8_t> slice(const Bytes& bytes, size_t offset, size_t size)
{
    return std::span(bytes).subspan(offset, size);
}

// Names the first difference, where EXPECT_EQ would print megabytes.
testing::AssertionResult same_bytes(std::span<const uint8_t> actual,
                                    std::span<const uint8_t> expected);

// Both return when the bytes have landed, and wait for no non-blocking stream.
void write_device(CUdeviceptr address, std::span<const uint8_t> bytes);
Bytes read_device(CUdeviceptr address, size_t size);

class Buffer {
public:
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    virtual ~Buffer() = default;

    CUdeviceptr address() const { return address_; }
    void* pointer() const { return reinterpret_cast<void*>(address_); }
    size_t size() const { return size_; }
    void write(std::span<const uint8_t> bytes) const { write_device(address_, bytes); }
    Bytes read() const { return read_device(address_, size_); }

protected:
    Buffer(CUdeviceptr address, size_t size) : address_(address), size_(size) {}

private:
    CUdeviceptr address_;
    size_t size_;
};

class LegacyBuffer : public Buffer {
public:
    explicit LegacyBuffer(size_t size);
    ~LegacyBuffer() override;
};

class ManagedBuffer : public Buffer {
public:
    explicit ManagedBuffer(size_t size);
    ~ManagedBuffer() override;
};

// Zeroed host memory that kernels reach at the same address.
class PinnedBuffer : public Buffer {
public:
    explicit PinnedBuffer(size_t size);
    ~PinnedBuffer() override;
};

// Zeroed pages of its own, so that UCP's registration cache forgets it with its end.
class PageableBuffer : public Buffer {
public:
    explicit PageableBuffer(size_t size);
    ~PageableBuffer() override;
};

CUmemAllocationProp chunk_properties(CUmemAllocationHandleType handle_type);
CUmemAccessDesc device_access(CUdevice device,
                              CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE);

// One reservation, filled with chunks whose sizes are multiples of 2 MiB.
class VmmBuffer : public Buffer {
public:
    struct Chunk {
        CUdeviceptr address;
        size_t size;
        CUmemGenericAllocationHandle handle; // Zero while unmapped.
    };

    explicit VmmBuffer(
        const std::vector<size_t>& chunk_sizes,
        CUmemAllocationHandleType handle_type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    ~VmmBuffer() override;

    const std::vector<Chunk>& chunks() const { return chunks_; }
    void unmap_chunk(size_t index);
    // Puts new memory in the place of an unmapped chunk.
    void map_chunk(size_t index);

private:
    CUmemAllocationProp properties_;
    std::vector<Chunk> chunks_;
};

class Pool {
public:
    explicit Pool(CUmemAllocationHandleType handle_type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    Pool(const Pool&) = delete;
    Pool& operator=(const Pool&) = delete;
    ~Pool();

    CUmemoryPool get() const { return pool_; }

private:
    CUmemoryPool pool_ = nullptr;
};

CUmemoryPool default_pool();

// Allocated and freed in the default stream's order, and waited for.
class PoolBuffer : public Buffer {
public:
    PoolBuffer(size_t size, CUmemoryPool pool);
    // From a pool of its own.
    PoolBuffer(size_t size, CUmemAllocationHandleType handle_type);
    ~PoolBuffer() override;

private:
    PoolBuffer(size_t size, std::unique_ptr<Pool> pool);

    std::unique_ptr<Pool> own_pool_;
};

} // namespace ipcx::test
