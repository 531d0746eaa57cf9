// Lets an exporter, or a thread of this process, wait until the importer has acted on a notice.
#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace ipcx::importer {

// Tells a waiter that the work it asked for, such as closing a mapping, is done or will not be
// done. The answer is sent when this object is destroyed. Each piece of the work holds a reference
// to it, so no failure can leave the waiter without an answer.
class Acknowledgement {
public:
    // The destructor calls `send`, which must not throw.
    explicit Acknowledgement(std::function<void()> send) : send_(std::move(send)) {}
    Acknowledgement(const Acknowledgement&) = delete;
    Acknowledgement& operator=(const Acknowledgement&) = delete;
    ~Acknowledgement() { send_(); }

private:
    std::function<void()> send_;
};

// One reference to an acknowledgement. It is null where nobody waits.
using Ack = std::shared_ptr<Acknowledgement>;

// Keeps `ack` from being sent for as long as `held` holds it.
inline void hold(std::vector<Ack>& held, const Ack& ack) noexcept
{
    try {
        if (ack && (held.empty() || held.back() != ack)) {
            held.push_back(ack);
        }
    } catch (const std::bad_alloc&) {
        // The exporter goes on a little early.
    }
}

} // namespace ipcx::importer
