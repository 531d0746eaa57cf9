#include "proxy/slots.h"

#include <bit>

namespace ipcx::proxy {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t least_slot = uint64_t{2} << 20; // The driver's granularity.

// A slot that is held for longer probably waits for an owner that has been stopped.
constexpr Duration longest_turn = 100ms;
constexpr Duration longest_wait = 1s;

} // namespace

Slot::Slot(const Process& process, int device, uint64_t length)
    : device_(device), reservation_(length), span_{reservation_.address(), length},
      mapping_(reservation_, span_, cuda::ChunkHandle(device, length))
{
    cuda::grant_access(span_, device);
    exporter::Memh memh(process.exporter.credentials(), span_);
    process.exporter.pack(memh, span_, &key_);
    if (key_.handle_type != HandleType::vmm) {
        throw Error(Status::driver_error, "the driver would not export it");
    }
    own_key_ = process.importer.map(key_, device);
}

Slots::Lease::Lease(Slots& slots, int device, uint64_t length) noexcept : slots_(slots)
{
    try {
        slots.take(held_, device, std::bit_ceil(std::clamp(length, least_slot, max_bytes)));
    } catch (...) {
        IPCX_LOG(debug, "staging through the host, for want of a slot: %s", current_error().what());
    }
}

Slots::Lease::~Lease()
{
    // The GPU may yet finish a copy into it for an owner that has just died.
    if (std::uncaught_exceptions() != 0) {
        slots_.free(held_);
    } else if (!held_.empty()) {
        slots_.give_back(held_);
    }
}

bool Slots::free_idle(Duration least) noexcept
{
    std::list<Slot> old;
    {
        const Lock lock(mutex_);
        while (!idle_.empty() && Clock::now() - idle_.front().last_use_ >= least) {
            old.splice(old.end(), idle_, idle_.begin());
        }
    }
    const bool has_any = !old.empty();
    free(old);
    return has_any;
}

void Slots::take(std::list<Slot>& to, int device, uint64_t length)
{
    const Time deadline = Clock::now() + longest_wait;
    Lock lock(mutex_);
    for (;;) {
        const auto fit = std::ranges::find_if(idle_, [&](const Slot& slot) {
            return slot.device_ == device && slot.span_.length >= length;
        });
        if (fit != idle_.end()) {
            to.splice(to.end(), idle_, fit);
            last_change_ = Clock::now();
            return;
        }
        if (bytes_ + length <= max_bytes) {
            break;
        }
        if (!idle_.empty()) {
            lock.unlock();
            free_idle(Duration::zero());
            lock.lock();
            continue;
        }
        const Time seen = last_change_;
        if (!changed_.wait_until(lock, std::min(deadline, seen + longest_turn),
                                 [&]() IPCX_REQUIRES(mutex_) { return last_change_ != seen; })) {
            throw Error(Status::timed_out, "other transfers hold them");
        }
    }
    bytes_ += length;
    last_change_ = Clock::now();
    lock.unlock();
    try {
        to.emplace_back(process_, device, length);
    } catch (...) {
        lock.lock();
        bytes_ -= length;
        throw;
    }
}

void Slots::give_back(std::list<Slot>& slot) noexcept
{
    const Lock lock(mutex_);
    slot.front().last_use_ = last_change_ = Clock::now();
    idle_.splice(idle_.end(), slot);
    changed_.notify_all();
}

void Slots::free(std::list<Slot>& slots) noexcept
{
    while (!slots.empty()) {
        const Span span = slots.front().span_;
        slots.pop_front();
        process_.exporter.after_unmap(span); // The memory is back once the owners have unmapped it.
        const Lock lock(mutex_);
        bytes_ -= span.length;
        last_change_ = Clock::now();
        changed_.notify_all();
    }
}

} // namespace ipcx::proxy
