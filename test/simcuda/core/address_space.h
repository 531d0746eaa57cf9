// Device addresses. The host reserves them with no permissions, so the CPU faults on them.
#pragma once

#include <cuda.h>

#include <map>
#include <optional>

namespace simcuda {

// First fit, so that a freed address is the next to be handed out.
class FreeList {
public:
    void add(CUdeviceptr start, size_t size);
    std::optional<CUdeviceptr> take(size_t size, size_t alignment);
    bool take_at(CUdeviceptr start, size_t size);

private:
    std::map<CUdeviceptr, size_t> ranges_;
};

class AddressSpace {
public:
    CUdeviceptr take(size_t size, size_t alignment, CUdeviceptr preferred);
    void give_back(CUdeviceptr start, size_t size) { free_.add(start, size); }
    bool contains(CUdeviceptr address) const;

private:
    FreeList free_;
    std::map<CUdeviceptr, size_t> segments_; // Kept for the life of the process.
};

// Whole granules of device addresses.
class AddressRange {
public:
    AddressRange(AddressSpace& space, size_t size, size_t alignment = 0, CUdeviceptr preferred = 0);
    AddressRange(const AddressRange&) = delete;
    AddressRange& operator=(const AddressRange&) = delete;
    ~AddressRange() { space_.give_back(start_, size_); }

    CUdeviceptr start() const { return start_; }
    size_t size() const { return size_; }

private:
    AddressSpace& space_;
    size_t size_;
    CUdeviceptr start_;
};

} // namespace simcuda
