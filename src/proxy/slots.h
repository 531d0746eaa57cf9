// GPU memory that can be exported, for staging between two buffers that cannot.
#pragma once

#include "cuda/vmm.h"
#include "proxy/process.h"

#include <list>

namespace ipcx::proxy {

// Owns one VMM chunk, with a key for the owner and one for this process. The constructor throws if
// the driver refuses.
class Slot {
public:
    Slot(const Process& process, int device, uint64_t length);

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
};

// Owns a process's slots. For any thread; never throws.
class Slots {
public:
    // Where two processes take turns on a GPU, each turn costs as long as copying 200 MiB. So one
    // transfer may have all of it, in one piece.
    static constexpr uint64_t max_bytes = uint64_t{128} << 20;

    // The sole use of a slot, if it holds one.
    class Lease {
    public:
        // Of up to `max_bytes`. It stays empty if the driver refuses, or if those who hold the
        // slots make no headway.
        Lease(Slots& slots, int device, uint64_t length) noexcept;
        Lease(const Lease&) = delete;
        Lease& operator=(const Lease&) = delete;
        ~Lease();

        [[nodiscard]] const Slot* get() const { return held_.empty() ? nullptr : &held_.front(); }

    private:
        Slots& slots_;
        std::list<Slot> held_;
    };

    explicit Slots(const Process& process) : process_(process) {}

    // Frees those that have not been used for so long. Returns whether there were any.
    bool free_idle(Duration least) noexcept;

private:
    void take(std::list<Slot>& to, int device, uint64_t length);
    void give_back(std::list<Slot>& slot) noexcept;
    void free(std::list<Slot>& slots) noexcept;

    const Process& process_;
    Mutex mutex_{LockRank::slots};
    ConditionVariable changed_;
    std::list<Slot> idle_ IPCX_GUARDED_BY(mutex_);
    uint64_t bytes_ IPCX_GUARDED_BY(mutex_) = 0; // Of all slots.
    Time last_change_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::proxy
