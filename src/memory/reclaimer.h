// Closes revoked mappings, on a thread of its own or on the caller's, once no copy uses them.
#pragma once

#include "memory/pool.h"
#include "memory/region_table.h"

#include <functional>
#include <thread>

namespace ipcx::memory {

// Answers an owner's notice when the last holder lets go of it.
class Acknowledgement {
public:
    Acknowledgement(std::shared_ptr<peer::Connection> owner, uint64_t sequence)
        : owner_(std::move(owner)), sequence_(sequence)
    {
    }
    Acknowledgement(const Acknowledgement&) = delete;
    Acknowledgement& operator=(const Acknowledgement&) = delete;
    ~Acknowledgement() { owner_->answer(sequence_); }

private:
    std::shared_ptr<peer::Connection> owner_;
    uint64_t sequence_;
};

using Ack = std::shared_ptr<Acknowledgement>;

class Reclaimer {
public:
    Reclaimer(RegionTable& table, Pools& pools);
    Reclaimer(const Reclaimer&) = delete;
    Reclaimer& operator=(const Reclaimer&) = delete;
    ~Reclaimer();

    // `chore` runs on the thread after each wake, and returns when it wants to run again.
    void start(std::function<std::optional<Time>()> chore);
    void wake();

    void close_soon(std::vector<Revoked> revoked, const Ack& ack = nullptr);

    // Holds `ack` until the copies now under way on these regions have ended.
    void drain(const std::vector<std::shared_ptr<Region>>& regions, const Ack& ack);

    // Waits until the deadline for copies under way. Returns whether the pieces are closed.
    bool close_now(const Revoked& revoked, Time deadline);

    // Waits until the deadline for the thread to leave the driver, and keeps it out. Returns
    // whether it has left.
    bool pause(Time deadline);
    void stop();

private:
    struct Job {
        Revoked revoked;
        Ack ack;
        bool closes = true;
        Region::SeenUnpinned seen_unpinned{};
    };

    bool attempt(Job& job);
    void run() noexcept;

    RegionTable& table_;
    Pools& pools_;
    std::function<std::optional<Time>()> chore_;

    std::mutex mutex_;
    std::condition_variable changed_;
    std::thread thread_;
    std::list<Job> new_jobs_;
    bool woken_ = false;
    bool working_ = false;
    bool stopped_ = false;
};

} // namespace ipcx::memory
