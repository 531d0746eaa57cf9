// Each stream that has had work owns a thread, so work advances with no further driver call.
#pragma once

#include "simcuda/core/capture.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace simcuda {

struct Context;
class Stream;

// A point in a stream's order.
struct Marker {
    std::shared_ptr<Stream> stream;
    uint64_t position = 0;

    bool reached() const;
};

enum class Engine {
    host,     // Runs in a broken context too.
    signal,   // Needs nothing of the device.
    copy,     // A copy engine.
    sm,       // Waits while a kernel holds every SM.
    every_sm, // Is such a kernel.
};

struct Work {
    Engine engine = Engine::host;
    // Runs without the driver's lock, and is told the context's sticky error. A Failure that it
    // throws becomes that error.
    std::function<void(CUresult)> run{};
    std::vector<Marker> after{};
    std::chrono::steady_clock::time_point not_before{};
};

class Stream : public std::enable_shared_from_this<Stream> {
public:
    // Null and the other special handles stand for the current context's default stream.
    static std::shared_ptr<Stream> at(CUstream handle);

    Stream(Context& context, unsigned flags, int priority)
        : context_(context), flags_(flags), priority_(priority)
    {
    }

    // May release the driver's lock.
    Marker submit(Work work);
    // What work submitted now would wait for.
    std::vector<Marker> outstanding();
    // Work that was submitted still runs.
    void close();

    Context& context() const { return context_; }
    unsigned flags() const { return flags_; }
    int priority() const { return priority_; }
    bool is_default() const;
    bool is_blocking() const { return (flags_ & CU_STREAM_NON_BLOCKING) == 0; }
    Marker end() { return {shared_from_this(), submitted_}; }

    std::optional<Capture> capture;

private:
    friend struct Marker;

    void start_thread();
    void serve();
    bool may_begin(const Work& work) const;
    void execute(Work& work);

    Context& context_;
    unsigned flags_;
    int priority_;
    std::deque<Work> queue_;
    std::condition_variable_any has_news_;
    uint64_t submitted_ = 0;
    uint64_t completed_ = 0;
    bool has_thread_ = false;
    bool closed_ = false;
};

// In one context, or with null in all.
std::vector<Marker> outstanding_work(const Context* context);
bool all_reached(const std::vector<Marker>& markers);

// These release the driver's lock while they wait.
void wait_for(const std::vector<Marker>& markers);
void wait_out_stalls();
// Waits for the work of that context, or else of all, and holds up every submission meanwhile.
void stall_until_idle(const Context* only = nullptr);

} // namespace simcuda
