// The owner's side of a key: finding out what a buffer is, and describing it.
#pragma once

#include "cuda/allocation.h"
#include "memory/key.h"

#include <mutex>

namespace ipcx::memory {

// Drawn each time that UCX opens.
struct Credentials {
    peer::Identity identity = peer::draw_random();
    SecretKey secret = peer::draw_random();
};

// Holds nothing of the driver's, so it cannot keep memory alive, and may outlive the memory.
class Registration {
public:
    Registration(const Credentials& credentials, Span span);

    [[nodiscard]] Span span() const { return span_; }
    [[nodiscard]] uint64_t serial() const { return serial_; }

    // Asks the driver afresh, so the key is for the memory that is there now. Never fails: the
    // key of a buffer that cannot be shared says why.
    Key make_key(Span buffer) noexcept;

private:
    Key describe(Span buffer);
    Key describe_chunks(const cuda::Allocation& first, Span buffer) const;
    Key describe_one(const cuda::Allocation& allocation) const;

    const Credentials& credentials_;
    const Span span_;
    const uint64_t serial_;

    std::mutex mutex_;
    Key last_; // Of one allocation. Rendezvous asks for a key with every message.
};

} // namespace ipcx::memory
