// The descriptor that a sleeping worker waits on. It is a timer, so that it also rings for what
// calls nothing: a stream that has failed, or a batch that is overdue.
#pragma once

#include "util/clock.h"
#include "util/descriptor.h"

namespace ipcx::copy {

class Alarm {
public:
    Alarm();
    Alarm(const Alarm&) = delete;
    Alarm& operator=(const Alarm&) = delete;
    ~Alarm();

    [[nodiscard]] int descriptor() const { return timer_.get(); }

    // Comes before the caller looks for news, so that no ring is lost.
    void silence();

    // Rings by then at the latest.
    void set(Time when);

    // From any thread. The driver may call it after the alarm is gone, so it takes a token.
    static void ring(void* token);
    [[nodiscard]] void* token() const { return token_; }

private:
    void set_locked(Duration from_now) const;

    Descriptor timer_;
    void* token_ = nullptr;
    bool running_ = false;
    bool rung_ = false;
};

} // namespace ipcx::copy
