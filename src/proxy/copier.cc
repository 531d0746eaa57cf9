#include "proxy/copier.h"

#include <cstring>

namespace ipcx::proxy {
namespace {

// A copy that takes longer than this waits for a busy GPU.
constexpr Duration longest_busy_wait = std::chrono::milliseconds(10);

constexpr size_t parts_in_a_post = 32;

// A process that only holds host memory may have no context.
bool is_within_host(const copy::Iov& part)
{
    return part.rkey->is_own_host_memory() && !copy::inspect_local(part.local).context;
}

void copy_by_cpu(copy::Direction direction, const copy::Iov& part)
{
    const auto [local, remote, rkey] = part;
    require_granted(rkey->grant().token, {remote, local.length});
    const bool is_put = direction == copy::Direction::put;
    // NOLINTBEGIN(performance-no-int-to-ptr)
    std::memcpy(reinterpret_cast<void*>(is_put ? remote : local.start),
                reinterpret_cast<void*>(is_put ? local.start : remote), local.length);
    // NOLINTEND(performance-no-int-to-ptr)
}

} // namespace

Copier::Copier(const Process& process, const Threads& threads)
    : process_(process), threads_(threads)
{
}

Copier::~Copier()
{
    if (queue_) {
        queue_->close(endpoint_);
    }
}

void Copier::copy(copy::Direction direction, std::span<const copy::Iov> parts)
{
    while (!parts.empty()) {
        const auto within_host = std::ranges::find_if(parts, is_within_host);
        copy_by_gpu(direction, {parts.begin(), within_host});
        if (within_host == parts.end()) {
            return;
        }
        copy_by_cpu(direction, *within_host);
        parts = {within_host + 1, parts.end()};
    }
}

void Copier::copy_by_gpu(copy::Direction direction, std::span<const copy::Iov> parts)
{
    if (parts.empty()) {
        return;
    }
    if (!queue_) {
        queue_.emplace(process_.contexts, process_.progress_thread,
                       copy::QueueSettings{process_.forced_engine, process_.channel.timeout()});
    }
    try {
        // In slices, so that the GPU begins while the rest is posted.
        for (size_t count = 0; !parts.empty(); parts = parts.subspan(count)) {
            count = std::min(parts.size(), parts_in_a_post);
            queue_->post(endpoint_, direction, parts.first(count), nullptr);
        }
    } catch (...) {
        wait();
        throw;
    }
    wait();
}

void Copier::wait()
{
    queue_->flush(endpoint_, nullptr, false);
    for (const Time began = Clock::now(); queue_->progress(), !queue_->is_flushed();) {
        if (threads_.are_stopped()) {
            queue_->close(endpoint_);
            threads_.require_running();
        } else if (Clock::now() - began < longest_busy_wait) {
            std::this_thread::yield();
        } else {
            std::this_thread::sleep_for(longest_spin);
        }
    }
    if (const Status failure = endpoint_.failure; failure != Status::ok) {
        throw Error(failure, "a copy for the proxy has failed");
    }
}

} // namespace ipcx::proxy
