// Makes the keys of one registration: it asks the driver what kind of memory a buffer is, and
// describes that memory in a key.
#pragma once

#include "cuda/allocation.h"
#include "rkey/packed_rkey.h"
#include "util/spin_lock.h"

namespace ipcx::exporter {

// The identity by which keys name this process, and the secret from which their MACs and
// registration ids are computed. Both are drawn at random each time that UCX opens.
struct Credentials {
    channel::Identity identity{};
    SecretKey secret = channel::draw_random();
};

// One registration, which makes the keys for the buffers in its range. A uct_mem_h of ipcx's points
// to this class. A Memh holds no reference to the memory in the driver, so it cannot keep the
// memory alive, and it may outlive the memory. Any thread may call the members, and they never
// throw.
class Memh {
public:
    // What UCP has made the registration for.
    struct Use {
        // True if the registration is for a rendezvous message.
        bool is_for_a_message = false;
        // True if the registration is on a memory domain for what UCX classes as host memory. The
        // keys of such a domain serve only put and get, and yet UCP packs one for each message.
        bool is_for_host_lane = false;
    };

    Memh(const Credentials& credentials, Span span) : Memh(credentials, span, {false, false}) {}
    Memh(const Credentials& credentials, Span span, Use use);

    [[nodiscard]] Span span() const { return span_; }

    // Returns the registration's secret id, which only the holders of its keys can know.
    [[nodiscard]] uint64_t id() const { return id_; }
    [[nodiscard]] bool is_for_a_message() const { return use_.is_for_a_message; }
    [[nodiscard]] bool has_short_keys() const { return use_.is_for_host_lane; }

    // Returns false if both members of the registration's Use are true. Such a registration gets a
    // placeholder for a key, unless UCP's cache has lent it to a user mapping.
    [[nodiscard]] bool has_keys() const { return !use_.is_for_a_message || !use_.is_for_host_lane; }

    // Makes a key for the memory that lies at `buffer` now, by asking the driver afresh. It never
    // fails: the key of a buffer that cannot be shared says why.
    PackedRkey make_key(Span buffer) noexcept;

    // Keeps a key for `repeat_key`, because rendezvous asks for a key with every message. Only a
    // key for one shareable chunk is kept, and never a standing key.
    void remember(const PackedRkey& key) noexcept;

    // Writes the remembered key again, with `buffer` as its bounds. Returns false, and writes
    // nothing, unless `buffer` lies in the remembered allocation and that allocation still lives.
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
