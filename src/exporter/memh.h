// The exporter's side of a key: finding out what a buffer is, and describing it.
#pragma once

#include "cuda/allocation.h"
#include "rkey/packed_rkey.h"
#include "util/spin_lock.h"

namespace ipcx::exporter {

// Drawn each time that UCX opens.
struct Credentials {
    channel::Identity identity{};
    SecretKey secret = channel::draw_random();
};

// What a uct_mem_h of ipcx's points to. It holds nothing of the driver's, so it cannot keep memory
// alive, and may outlive the memory. For any thread; never throws.
class Memh {
public:
    struct Use {
        bool is_for_a_message = false;
        // On a memory domain for what UCX classes as host memory. Its keys serve put and
        // get alone, and yet UCP packs one for each message.
        bool is_for_host_lane = false;
    };

    Memh(const Credentials& credentials, Span span) : Memh(credentials, span, {false, false}) {}
    Memh(const Credentials& credentials, Span span, Use use);

    [[nodiscard]] Span span() const { return span_; }
    // Only the holders of its keys can know it.
    [[nodiscard]] uint64_t id() const { return id_; }
    [[nodiscard]] bool is_for_a_message() const { return use_.is_for_a_message; }
    [[nodiscard]] bool has_short_keys() const { return use_.is_for_host_lane; }
    [[nodiscard]] bool has_keys() const { return !use_.is_for_a_message || !use_.is_for_host_lane; }

    // Asks the driver afresh, so the key is for the memory that is there now. Never fails: the
    // key of a buffer that cannot be shared says why.
    PackedRkey make_key(Span buffer) noexcept;

    // Rendezvous asks for a key with every message. So a key for one allocation is remembered, and
    // `repeat_key` writes it again for any buffer in that allocation, while it lives. Otherwise
    // `repeat_key` returns false.
    void remember(const PackedRkey& key) noexcept;
    bool repeat_key(Span buffer, bool is_for_a_message, void* packed) noexcept;

private:
    PackedRkey describe(Span buffer);
    static void add_token(PackedRkey& key, Span buffer);
    PackedRkey describe_chunks(const cuda::Allocation& first, Span buffer) const;
    PackedRkey describe_one(const cuda::Allocation& allocation) const;

    const Credentials& credentials_;
    const Span span_;
    const uint64_t id_;
    const Use use_;

    SpinLock lock_{LockRank::memh};
    PackedRkey remembered_ IPCX_GUARDED_BY(lock_);
};

} // namespace ipcx::exporter
