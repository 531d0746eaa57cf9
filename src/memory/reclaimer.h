// Closes revoked mappings, on threads of its own or on the caller's, once no copy uses them.
#pragma once

#include "memory/pool.h"
#include "memory/region_table.h"

#include <functional>
#include <thread>

namespace ipcx::memory {

// Says that closing is done, or will not be, when the last holder lets go of it.
class Acknowledgement {
public:
    // The function does not throw.
    explicit Acknowledgement(std::function<void()> send) : send_(std::move(send)) {}
    Acknowledgement(const Acknowledgement&) = delete;
    Acknowledgement& operator=(const Acknowledgement&) = delete;
    ~Acknowledgement() { send_(); }

private:
    std::function<void()> send_;
};

using Ack = std::shared_ptr<Acknowledgement>;

// A legacy close waits for the kernels of its device, so each device has a thread for those.
class Reclaimer {
public:
    Reclaimer(RegionTable& table, Pools& pools);
    Reclaimer(const Reclaimer&) = delete;
    Reclaimer& operator=(const Reclaimer&) = delete;
    ~Reclaimer();

    // `chore` runs on the first thread after each wake, and returns when it wants to run again.
    void start(std::function<std::optional<Time>()> chore);
    void wake();

    void close_soon(std::vector<Revoked> revoked, const Ack& ack = nullptr);

    // Holds `ack` until the copies now under way on these regions have ended.
    void drain(const std::vector<std::shared_ptr<Region>>& regions, const Ack& ack);

    // Waits until the deadline for copies under way. Returns whether the pieces are closed.
    bool close_now(const Revoked& revoked, Time deadline);

    // Waits until the deadline for the threads to leave the driver, and keeps them out. Returns
    // whether they have left.
    bool pause(Time deadline);
    void stop();

private:
    struct Job {
        Revoked revoked;
        Ack ack;
        bool closes = true;
        Region::SeenUnpinned seen_unpinned{};
    };

    struct Closer {
        std::thread thread;
        std::list<Job> new_jobs;
        bool woken = false;
    };

    Closer& closer_for(int device); // Needs `mutex_`.
    bool attempt(Job& job);
    void run(Closer& closer, bool does_chores) noexcept;

    RegionTable& table_;
    Pools& pools_;
    std::function<std::optional<Time>()> chore_;

    std::mutex mutex_;
    std::condition_variable changed_;
    std::map<int, Closer> closers_; // By device; `no_device` for what never waits.
    unsigned working_ = 0;
    bool stopped_ = false;
};

} // namespace ipcx::memory
