#pragma once

#include <functional>
#include <memory>

namespace ipcx::importer {

// Tells someone who waits that closing is done, or will not be. It does so when it is destroyed, so
// each piece of work holds a reference, and no failure can leave the waiter without an answer.
class Acknowledgement {
public:
    // `send` does not throw.
    explicit Acknowledgement(std::function<void()> send) : send_(std::move(send)) {}
    Acknowledgement(const Acknowledgement&) = delete;
    Acknowledgement& operator=(const Acknowledgement&) = delete;
    ~Acknowledgement() { send_(); }

private:
    std::function<void()> send_;
};

using Ack = std::shared_ptr<Acknowledgement>;

} // namespace ipcx::importer
