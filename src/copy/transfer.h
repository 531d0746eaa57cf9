// One copy on its way through the queue.
#pragma once

#include "memory/lease.h"

namespace ipcx::copy {

class Flow;

enum class Direction : uint8_t { put, get };

enum class Engine : uint8_t { kernel, driver, bounce };

struct Transfer {
    uint64_t local = 0;
    uint64_t mapped = 0; // Where the peer's bytes are in this process.
    uint64_t remote = 0; // Where they are in the peer.
    memory::Lease* lease = nullptr;
    Flow* flow = nullptr; // Null once the endpoint is destroyed.
    void* completion = nullptr;
    uint32_t length = 0;
    uint32_t epoch = 0;
    Status status = Status::ok;
    Direction direction = Direction::put;
    bool follows_fence = false;
    bool same_allocation = false; // Its local allocation is that of the transfer before it.
    // The last transfer of a run with one lease holds these for all of them.
    bool holds_lease = false;
    bool holds_pin = false;

    [[nodiscard]] uint64_t to() const { return direction == Direction::put ? mapped : local; }
    [[nodiscard]] uint64_t from() const { return direction == Direction::put ? local : mapped; }
};

// What an engine does in one step: a transfer, or several that lie end to end.
struct Move {
    uint64_t to = 0;
    uint64_t from = 0;
    uint32_t length = 0;
    uint32_t transfers = 0;
    uint64_t first_transfer = 0;
};

// The size of a batch, for estimates.
struct Load {
    uint32_t moves = 0;
    uint64_t bytes = 0;
};

} // namespace ipcx::copy
