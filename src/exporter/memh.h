// The exporter's side of a key: finding out what a buffer is, and describing it.
#pragma once

#include "cuda/allocation.h"
#include "rkey/packed_rkey.h"
#include "util/mutex.h"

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
    // The key of host memory is good for put and get alone. UCP moves messages from and to it
    // without a key of ipcx's, and yet packs one for each.
    enum class Kind : uint8_t { gpu, host, host_message };

    Memh(const Credentials& credentials, Span span, Kind kind = Kind::gpu);

    [[nodiscard]] Span span() const { return span_; }
    [[nodiscard]] uint64_t serial() const { return serial_; }
    [[nodiscard]] Kind kind() const { return kind_; }

    // Asks the driver afresh, so the key is for the memory that is there now. Never fails: the
    // key of a buffer that cannot be shared says why.
    PackedRkey make_key(Span buffer) noexcept;

private:
    PackedRkey describe(Span buffer);
    void add_token(PackedRkey& key, Span buffer) const;
    PackedRkey describe_chunks(const cuda::Allocation& first, Span buffer) const;
    PackedRkey describe_one(const cuda::Allocation& allocation) const;

    const Credentials& credentials_;
    const Span span_;
    const uint64_t serial_;
    const Kind kind_;

    Mutex mutex_{LockRank::memh};
    // Of one allocation. Rendezvous asks for a key with every message.
    PackedRkey last_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::exporter
