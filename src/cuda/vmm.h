// Wraps the driver's virtual memory management (VMM). A chunk is one piece of physical memory from
// cuMemCreate, and a reservation is an address range in which chunks are mapped. Nothing here
// belongs to a context or waits for a kernel.
#pragma once

#include "cuda/types.h"
#include "util/span.h"

namespace ipcx::cuda {

// Returns a shareable handle of the chunk that is mapped at `address`. Throws if the driver
// refuses.
Shareable export_chunk(uint64_t address, ShareableType type);

// Refers to a chunk, so that the chunk can be mapped or exported. A ChunkHandle owns one
// CUmemGenericAllocationHandle. The constructors throw if the driver refuses.
class ChunkHandle {
public:
    // Imports a chunk that a peer has exported.
    explicit ChunkHandle(const Shareable& shareable);

    // Retains the chunk that this process has mapped at the address.
    explicit ChunkHandle(uint64_t mapped_address);

    // Allocates a new chunk on `device`. The chunk can be exported as a file descriptor.
    ChunkHandle(int device, uint64_t length);
    ChunkHandle(const ChunkHandle&) = delete;
    ChunkHandle& operator=(const ChunkHandle&) = delete;
    ~ChunkHandle();

    [[nodiscard]] CUmemGenericAllocationHandle get() const { return handle_; }

private:
    CUmemGenericAllocationHandle handle_ = 0;
};

// Reserves an address range in which to map chunks, and owns that range. The constructor throws if
// the driver refuses.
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

    // True if a chunk could not be unmapped. The range is then never freed, because the driver
    // could hand it out again with the chunk still in it.
    bool unmap_failed_ = false;
};

// Keeps one chunk mapped at `place` in a reservation. The Reservation must outlive the
// ChunkMapping.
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

// Lets `device` read and write the range `mapped`, which must consist of whole chunks.
void grant_access(Span mapped, int device);

} // namespace ipcx::cuda
