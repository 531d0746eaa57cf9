// Gives many copies to the copy engines in one call of the driver's, which takes no SM.
#pragma once

#include "copy/op.h"
#include "cuda/stream.h"

#include <vector>

namespace ipcx::copy {

// Collects the copies of one call. The driver keeps no order among them.
class BatchCall {
public:
    // From this average length on, the call keeps a PCIe link nearly as busy as the kernel does. It
    // takes about 0.6 us for each copy, however short.
    static constexpr uint64_t least_efficient_copy = 24 << 10;

    // Afterwards, adding so many copies needs no memory.
    void reserve(size_t copies)
    {
        to_.reserve(copies);
        from_.reserve(copies);
        lengths_.reserve(copies);
    }

    void clear()
    {
        to_.clear();
        from_.clear();
        lengths_.clear();
    }

    void add(const CopyDesc& copy)
    {
        to_.push_back(copy.to);
        from_.push_back(copy.from);
        lengths_.push_back(copy.length);
    }

    // If this throws, some of the copies may be on the stream. Returns their number.
    size_t submit(cuda::Stream& stream)
    {
        if (!to_.empty()) {
            stream.copy_batch(to_, from_, lengths_);
        }
        return to_.size();
    }

private:
    std::vector<CUdeviceptr> to_;
    std::vector<CUdeviceptr> from_;
    std::vector<size_t> lengths_;
};

} // namespace ipcx::copy
