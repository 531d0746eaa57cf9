// Shared memory that one process creates, and passes to another as a file descriptor.
#pragma once

#include "util/descriptor.h"

#include <cstddef>

namespace ipcx {

// Creates shared memory that is filled with zeros. Throws Status::no_memory if that fails.
Descriptor create_shared_memory(size_t size);

// Maps shared memory into this process, and owns the mapping. Only the pages that are used take
// physical memory. A forked child does not inherit the mapping.
class SharedPages {
public:
    // Throws Status::no_memory unless the descriptor's memory has exactly this size and can be
    // mapped.
    SharedPages(const Descriptor& memory, size_t size);
    SharedPages(const SharedPages&) = delete;
    SharedPages& operator=(const SharedPages&) = delete;
    ~SharedPages();

    [[nodiscard]] void* start() const { return start_; }

private:
    void* start_ = nullptr;
    const size_t size_;
};

// Gives typed access to shared memory that holds one `Layout`, and owns the mapping. No constructor
// of `Layout` runs, so all zeros must be a valid state of it.
template <typename Layout>
class SharedMemory {
public:
    static Descriptor create() { return create_shared_memory(sizeof(Layout)); }

    explicit SharedMemory(const Descriptor& memory) : pages_(memory, sizeof(Layout)) {}

    Layout* operator->() const { return static_cast<Layout*>(pages_.start()); }
    Layout& operator*() const { return *operator->(); }

private:
    SharedPages pages_;
};

} // namespace ipcx
