// Memory that one process creates, and passes to another as a descriptor.
#pragma once

#include "util/descriptor.h"

#include <cstddef>

namespace ipcx {

// The memory is all zero. Throws Status::no_memory.
Descriptor create_shared_memory(size_t size);

// Owns a mapping of such memory. Only the pages that are used take memory, and a forked child does
// not inherit them.
class SharedPages {
public:
    // Throws Status::no_memory unless the descriptor's memory has this size and can be mapped.
    SharedPages(const Descriptor& memory, size_t size);
    SharedPages(const SharedPages&) = delete;
    SharedPages& operator=(const SharedPages&) = delete;
    ~SharedPages();

    [[nodiscard]] void* start() const { return start_; }

private:
    void* start_ = nullptr;
    const size_t size_;
};

// Owns a mapping of shared memory that holds one `Layout`, for which all zeros are a valid state.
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
