// A slot is GPU memory that a requester allocates to stage a long transfer in. It is a VMM chunk,
// so the owner can map it, and can close the mapping without waiting for the owner's own kernels.
#pragma once

#include "cuda/vmm.h"
#include "proxy/dependencies.h"

#include <list>

namespace ipcx::proxy {

// One slot, with the keys through which the two processes reach it. A Slot owns its VMM chunk. The
// constructor throws if the driver refuses.
class Slot {
public:
    Slot(const ProxyDependencies& dependencies, int device, uint64_t length);

    [[nodiscard]] uint64_t length() const { return span_.length; }

    // The packed key with which the owner maps the slot.
    [[nodiscard]] const PackedRkey& key() const { return key_; }

    // The unpacked key with which this process copies into and out of the slot.
    [[nodiscard]] importer::UnpackedRkey& own_key() const { return *own_key_; }

private:
    friend class Slots;

    int device_;
    cuda::Reservation reservation_;
    Span span_;
    cuda::ChunkMapping mapping_;
    PackedRkey key_;
    importer::RkeyHandle own_key_;
    Time last_use_;
    bool is_spoiled_ = false;
};

// Lends slots to a process's requesters, and keeps the idle slots for reuse. Slots owns all slots
// of the process. Any thread may call this class, and it never throws.
class Slots {
public:
    // The length of the longest slot. Where two processes take turns on one GPU, each turn costs as
    // much time as copying 200 MiB, so a transfer is staged in pieces as large as this.
    static constexpr uint64_t max_length = uint64_t{128} << 20;

    // Gives one request the sole use of a slot until the Lease is destroyed. A Lease may be empty.
    class Lease {
    public:
        // Takes an idle slot on `device`, or creates one, and never waits for another Lease. The
        // slot is shorter than `length` if `length` exceeds `max_length`, or if the other slots
        // take much memory. The Lease is empty if the driver refuses a new slot.
        Lease(Slots& slots, int device, uint64_t length) noexcept;
        Lease(const Lease&) = delete;
        Lease& operator=(const Lease&) = delete;
        ~Lease();

        // Returns the slot, or null if the Lease is empty.
        [[nodiscard]] const Slot* get() const { return held_.empty() ? nullptr : &held_.front(); }

        // Ensures that the slot is never used again. The caller does this when the owner may have
        // died, because the GPU may yet finish one of that owner's copies into the slot.
        void spoil() { held_.front().is_spoiled_ = true; }

    private:
        Slots& slots_;
        std::list<Slot> held_;
    };

    // `before_new` is called before each new slot is created. It must either ensure that
    // `free_idle` will be called later, or throw, in which case no slot is created.
    Slots(const ProxyDependencies& dependencies, std::function<void()> before_new)
        : dependencies_(dependencies), before_new_(std::move(before_new))
    {
    }

    [[nodiscard]] bool has_any() const { return bytes_ != 0; }

    // Frees the slots that have been idle for at least the time `least`. Returns whether it has
    // freed any.
    bool free_idle(Duration least) noexcept;

private:
    void take(std::list<Slot>& to, int device, uint64_t length);

    const ProxyDependencies& dependencies_;
    const std::function<void()> before_new_;

    // The total length of all slots, leased or idle.
    std::atomic<uint64_t> bytes_{0};

    Mutex mutex_{LockRank::slots};

    // The slots that are not leased, with the most recently used one last.
    std::list<Slot> idle_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::proxy
