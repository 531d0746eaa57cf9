// Virtual memory management: chunks of physical memory, and the address ranges they are mapped in.
// None of this belongs to a context or waits for a kernel.
#pragma once

#include "cuda/types.h"
#include "util/span.h"

namespace ipcx::cuda {

Shareable export_chunk(uint64_t address, ShareableType type);

// Owns a CUmemGenericAllocationHandle. The constructor throws if the driver refuses.
class ChunkHandle {
public:
    explicit ChunkHandle(const Shareable& shareable);
    explicit ChunkHandle(uint64_t mapped_address);
    // New GPU memory, which can be exported by a descriptor.
    ChunkHandle(int device, uint64_t length);
    ChunkHandle(const ChunkHandle&) = delete;
    ChunkHandle& operator=(const ChunkHandle&) = delete;
    ~ChunkHandle();

    [[nodiscard]] CUmemGenericAllocationHandle get() const { return handle_; }

private:
    CUmemGenericAllocationHandle handle_ = 0;
};

// Owns a reserved address range. The constructor throws if the driver refuses.
class Reservation {
public:
    explicit Reservation(uint64_t length);
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    [[nodiscard]] uint64_t address() const { return span_.start; }

private:
    friend class ChunkMapping;

    Span span_;
    bool unmap_failed_ = false;
};

// One chunk's place in a reservation, which must outlive it.
class ChunkMapping {
public:
    ChunkMapping(Reservation& reservation, Span place, const ChunkHandle& chunk);
    ChunkMapping(const ChunkMapping&) = delete;
    ChunkMapping& operator=(const ChunkMapping&) = delete;
    ~ChunkMapping();

private:
    Reservation& reservation_;
    Span place_;
};

// `mapped` is whole chunks.
void grant_access(Span mapped, int device);

} // namespace ipcx::cuda
