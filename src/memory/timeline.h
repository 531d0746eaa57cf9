// Lets any thread learn that the copies under way at some moment have ended, without help from the
// worker that started them.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

namespace ipcx::memory {

class Timeline;

// For counters that wrap.
constexpr bool has_reached(uint32_t counter, uint32_t mark)
{
    return static_cast<int32_t>(counter - mark) >= 0;
}

class Timelines {
public:
    struct Mark {
        uint64_t timeline;
        uint32_t batch;
    };

    [[nodiscard]] std::vector<Mark> unfinished() const;
    [[nodiscard]] bool have_passed(const std::vector<Mark>& marks) const;

private:
    friend class Timeline;

    mutable std::mutex mutex_;
    std::map<uint64_t, const Timeline*> all_;
    uint64_t last_id_ = 0;
};

// The batches of one stream, numbered from 1. The GPU stores each number in `done`, in order.
class Timeline {
public:
    // `is_idle` asks the driver about the stream, on any thread.
    Timeline(Timelines& timelines, std::atomic<uint32_t>& done, std::function<bool()> is_idle);
    Timeline(const Timeline&) = delete;
    Timeline& operator=(const Timeline&) = delete;
    ~Timeline();

    // Comes before the check that the batch's memory is not revoked. Whoever revokes then either
    // is seen by that check, or sees this batch.
    uint32_t begin_batch() { return ++begun_; }
    void retract_batch() { --begun_; }

    // When the stream is known to be idle or dead, but the GPU has not said so.
    void finish_all()
    {
        done_ = begun();
        set_unreported(std::nullopt);
    }

    // The last batch that the stream has been given, if the GPU will not store its number.
    void set_unreported(std::optional<uint32_t> batch) { unreported_ = batch; }
    [[nodiscard]] std::optional<uint32_t> unreported() const { return unreported_; }

    [[nodiscard]] uint32_t begun() const { return begun_; }
    [[nodiscard]] uint32_t done() const { return done_.load(std::memory_order_acquire); }
    [[nodiscard]] uint32_t unfinished() const { return begun() - done(); }
    [[nodiscard]] bool has_finished(uint32_t batch) const { return has_reached(done(), batch); }

    // Whether the batch will touch no more memory. Asks the driver only about an unreported one.
    [[nodiscard]] bool has_passed(uint32_t batch) const;

private:
    Timelines& timelines_;
    std::atomic<uint32_t>& done_;
    std::function<bool()> is_idle_;
    std::atomic<uint32_t> begun_{0};
    std::atomic<std::optional<uint32_t>> unreported_{std::nullopt};
    uint64_t id_ = 0;
};

} // namespace ipcx::memory
