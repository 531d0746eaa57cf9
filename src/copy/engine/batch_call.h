// Gives many copies to the GPU's copy engines in one driver call, which occupies no SM.
#pragma once

#include "copy/op.h"
#include "cuda/stream.h"

#include <vector>

namespace ipcx::copy {

// Collects the copies for one call of the driver's batch copy function, and makes that call. The
// driver keeps no order among the copies of a call.
class BatchCall {
public:
    // If its copies average at least this many bytes, the call keeps a PCIe link nearly as busy as
    // the kernel does. The call takes about 0.6 us for each copy, however short the copy is.
    static constexpr uint64_t least_efficient_copy = 24 << 10;

    // Allocates enough that adding up to `copies` copies needs no memory.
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

    // Puts the copies on `stream`, and returns their number. If the function throws, some of the
    // copies may be on the stream.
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
