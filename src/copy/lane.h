// Transfers of one context and route, from posting to completion. They end in the order posted.
#pragma once

#include "copy/advisor.h"
#include "copy/batch.h"
#include "copy/engines.h"

namespace ipcx::copy {

class Lane {
public:
    // `kernels` is null for a lane that never uses the kernel.
    Lane(const cuda::Context& context, Route route, const Kernels* kernels,
         std::optional<Engine> forced, memory::Timelines& timelines);
    Lane(const Lane&) = delete;
    Lane& operator=(const Lane&) = delete;
    ~Lane();

    [[nodiscard]] const cuda::Context& context() const { return context_; }
    [[nodiscard]] Route route() const { return route_; }
    [[nodiscard]] bool is_empty() const { return transfers_.empty(); }
    [[nodiscard]] uint64_t size() const { return transfers_.size(); }
    [[nodiscard]] bool is_broken() const { return broken_.has_value(); }
    [[nodiscard]] bool has_engines() const { return engines_.has_value(); }

    // The caller makes room, fills the next slot, and appends it. That only queues, unless enough
    // work has gathered.
    void make_room(uint64_t transfers) { transfers_.make_room(transfers); }
    Transfer& next_slot() { return transfers_[transfers_.tail()]; }
    void append(uint64_t local_allocation) noexcept;

    // Notes what has finished, withdraws what is overdue, and sends what has gathered.
    void advance() noexcept;

    // Takes out the next transfer that has ended, with its lease and pin let go. The result is null
    // if there is none, and otherwise valid until the next posting.
    const Transfer* retire() noexcept;
    [[nodiscard]] bool can_retire() const { return transfers_.head() != finished_; }

    // Has `wake` called when there is news. Returns when to advance again even if there is none.
    Time prepare_sleep(void (*wake)(void*), void* argument) noexcept;

    // Transfers that have not begun never will. Returns whether any may still be running.
    bool cancel(const Flow& flow);

    // The flow's transfers stay, but will tell nobody.
    template <typename Complete>
    void disown(const Flow& flow, Complete complete)
    {
        for (uint64_t index = transfers_.head(); index != transfers_.tail(); ++index) {
            if (Transfer& transfer = transfers_[index]; transfer.flow == &flow) {
                transfer.flow = nullptr;
                complete(std::exchange(transfer.completion, nullptr));
            }
        }
    }

private:
    static constexpr uint32_t full_batch = KernelEngine::max_moves;
    static constexpr uint32_t tries_apart = full_batch / 4; // In transfers, while backed up.
    static constexpr uint64_t enough_bytes = uint64_t{8} << 20;
    static constexpr uint64_t enough_bytes_when_idle = uint64_t{1} << 20;

    [[nodiscard]] uint64_t queued() const { return transfers_.tail() - sent_; }
    [[nodiscard]] bool is_full() const
    {
        return queued() >= full_batch || queued_bytes_ >= enough_bytes;
    }
    [[nodiscard]] bool is_idle() const;
    [[nodiscard]] bool is_worth_sending() const;

    // lane_send.cc
    void send() noexcept;
    bool send_batch(Time now);
    std::optional<Engine> choose_engine(const Batch& batch, Time now);
    bool has_room(Engine engine, const Batch& batch);
    void issue(Batch& batch, Engine engine, Time now) noexcept;
    void issue_moves(Batch& batch, Track& track);

    // lane_watch.cc
    void collect(Time now);
    void check_streams(Time now);
    void watch(Time now);
    [[nodiscard]] std::optional<Time> withdrawal_time() const;
    void begin_withdrawal(Time now);
    void end_withdrawal(Time now);
    void fail_everything(const Error& error) noexcept;
    void break_down(const Error& error) noexcept;

    const cuda::Context context_;
    const Route route_;
    const Kernels* const kernels_;
    const Engine copy_engine_; // What is used when the kernel is not.
    const bool adapts_;        // Between that and the kernel.
    std::optional<Engines> engines_;
    memory::Timelines& timelines_;
    Advisor advisor_;

    Ring<Transfer> transfers_;
    uint64_t finished_ = 0; // Transfers before this index have ended,
    uint64_t sent_ = 0;     // and those before this one are in batches.
    uint64_t queued_bytes_ = 0;
    uint64_t last_allocation_ = 0;
    uint32_t frees_when_queued_ = 0;
    bool is_backed_up_ = false; // The last try to send found no room.

    Ring<Batch> batches_; // Not yet finished.
    std::vector<Move> moves_;
    uint64_t ordered_until_ = 0; // While batches before this one are unfinished, one track is used.

    Time first_began_;     // When the first unfinished batch was free to begin,
    Time seen_unfinished_; // and when it was last seen unfinished.
    Time next_check_;
    unsigned failed_checks_ = 0;
    std::optional<uint32_t> withdrawal_;      // Its number on the copy engines' timeline.
    std::optional<uint32_t> withdrawn_until_; // The kernel's track is blocked until this number,
    Time blocked_since_;                      // and has been since then.
    std::optional<Error> broken_;
};

inline void Lane::append(uint64_t local_allocation) noexcept
{
    Transfer& transfer = next_slot();
    if (!transfers_.empty() && transfers_.back().lease == transfer.lease) {
        transfers_.back().holds_lease = false;
    } else {
        transfer.lease->retain();
    }
    transfer.holds_lease = true;
    transfer.holds_pin = false;
    transfer.same_allocation =
        std::exchange(last_allocation_, local_allocation) == local_allocation;
    if (queued() == 0) {
        frees_when_queued_ = free_count.load(std::memory_order_relaxed);
    }
    transfers_.push();
    queued_bytes_ += transfer.length;

    // Each try costs a pass over a batch.
    if (is_backed_up_ && queued() % tries_apart != 0) {
        return;
    }
    // This much is worth overlapping with whatever the program does before its next progress call.
    if (is_full() || (queued_bytes_ >= enough_bytes_when_idle && is_idle())) {
        send();
    }
}

inline const Transfer* Lane::retire() noexcept
{
    if (!can_retire()) {
        return nullptr;
    }
    const Transfer& transfer = transfers_.front();
    transfers_.pop();
    if (transfer.holds_pin) {
        transfer.lease->region().unpin();
    }
    if (transfer.holds_lease) {
        transfer.lease->release();
    }
    return &transfer;
}

} // namespace ipcx::copy
