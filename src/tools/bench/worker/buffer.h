// Memory of any kind that the benchmark knows.
#pragma once

#include "tools/bench/protocol.h"
#include "tools/bench/worker/link.h"
#include "tools/common/cleanup.h"
#include "tools/common/device.h"

#include <span>

namespace ipcx::bench {

class Buffer {
public:
    Buffer(ucp_context_h context, Memory kind, uint64_t size);

    uint64_t size() const { return size_; }
    CUdeviceptr address(uint64_t offset = 0) const { return address_ + offset; }
    void* pointer(uint64_t offset = 0) const { return reinterpret_cast<void*>(address(offset)); }

    // These register the buffer with UCP on first use.
    ucp_mem_h registration();
    std::string pack();

    // These return when the bytes have landed.
    void fill(uint8_t value) const;
    void repeat(std::span<const uint8_t> tile) const;
    void read(uint64_t offset, std::span<uint8_t> bytes) const;

private:
    void map(unsigned flags);

    ucp_context_h context_;
    Memory kind_;
    uint64_t size_;
    CUdeviceptr address_ = 0;
    ucp_mem_h registration_ = nullptr;
    Cleanup cleanup_;
};

} // namespace ipcx::bench
