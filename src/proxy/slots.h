// A slot is GPU memory of the requester's in which a long transfer is staged. It is a VMM chunk, so
// the owner can map it, and can close the mapping without waiting for its kernels.
#pragma once

#include "cuda/vmm.h"
#include "proxy/dependencies.h"

#include <list>

namespace ipcx::proxy {

// Owns one VMM chunk, with a key for the owner and one for this process. The constructor throws if
// the driver refuses.
class Slot {
public:
    Slot(const ProxyDependencies& dependencies, int device, uint64_t length);

    [[nodiscard]] uint64_t length() const { return span_.length; }
    [[nodiscard]] const PackedRkey& key() const { return key_; }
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

// Owns a process's slots. For any thread; never throws.
class Slots {
public:
    // Where two processes take turns on a GPU, each turn costs as long as copying 200 MiB. So a
    // transfer may have this much in one piece.
    static constexpr uint64_t max_length = uint64_t{128} << 20;

    // The sole use of a slot, if it holds one.
    class Lease {
    public:
        // Never waits for other leases. The slot is shorter than `length` if the others take much
        // memory, and there is none if the driver refuses.
        Lease(Slots& slots, int device, uint64_t length) noexcept;
        Lease(const Lease&) = delete;
        Lease& operator=(const Lease&) = delete;
        ~Lease();

        [[nodiscard]] const Slot* get() const { return held_.empty() ? nullptr : &held_.front(); }

        // The slot is never used again, since the GPU may yet finish a copy into it for an owner
        // that has just died.
        void spoil() { held_.front().is_spoiled_ = true; }

    private:
        Slots& slots_;
        std::list<Slot> held_;
    };

    // `before_new` comes before each new slot. It throws unless someone will call `free_idle`.
    Slots(const ProxyDependencies& dependencies, std::function<void()> before_new)
        : dependencies_(dependencies), before_new_(std::move(before_new))
    {
    }

    [[nodiscard]] bool has_any() const { return bytes_ != 0; }

    // Frees those that have not been used for so long. Returns whether there were any.
    bool free_idle(Duration least) noexcept;

private:
    void take(std::list<Slot>& to, int device, uint64_t length);

    const ProxyDependencies& dependencies_;
    const std::function<void()> before_new_;
    std::atomic<uint64_t> bytes_{0}; // Of all slots.
    Mutex mutex_{LockRank::slots};
    std::list<Slot> idle_ IPCX_GUARDED_BY(mutex_); // The one that was used last is last.
};

} // namespace ipcx::proxy
