// Copies through an ordinary queue, for a thread that has nothing else to do meanwhile.
#pragma once

#include "proxy/process.h"
#include "proxy/threads.h"

namespace ipcx::proxy {

// Owns the queue. For one thread.
class Copier {
public:
    Copier(const Process& process, const Threads& threads);
    Copier(const Copier&) = delete;
    Copier& operator=(const Copier&) = delete;
    ~Copier();

    // Returns once the bytes have landed. If it throws, no copy is running either.
    void copy(copy::Direction direction, std::span<const copy::Iov> parts);

private:
    void copy_by_gpu(copy::Direction direction, std::span<const copy::Iov> parts);
    void wait();

    const Process& process_;
    const Threads& threads_;
    copy::Endpoint endpoint_;
    std::optional<copy::OpQueue> queue_; // Making one waits for a stalled progress thread.
};

} // namespace ipcx::proxy
