#include "proxy/slots.h"

#include <bit>

namespace ipcx::proxy {
namespace {

constexpr uint64_t least_slot = uint64_t{2} << 20; // The driver's granularity.

// Once the slots would take more than the budget, a new one has at most the modest length. The
// budget has room for one slot of each length.
constexpr uint64_t slot_budget = 2 * Slots::max_length;
constexpr uint64_t modest_length = uint64_t{16} << 20;

} // namespace

Slot::Slot(const ProxyDependencies& dependencies, int device, uint64_t length)
    : device_(device), reservation_(length), span_{reservation_.address(), length},
      mapping_(reservation_, span_, cuda::ChunkHandle(device, length))
{
    cuda::grant_access(span_, device);
    exporter::Memh memh(dependencies.exporter.credentials(), span_);
    key_ = memh.make_key(span_);
    if (key_.handle_type != HandleType::vmm) {
        throw Error(Status::driver_error, "the driver would not export it");
    }
    key_.is_slot = 1;
    dependencies.channel.listen();
    own_key_ = dependencies.importer.map(key_, device);
}

Slots::Lease::Lease(Slots& slots, int device, uint64_t length) noexcept : slots_(slots)
{
    try {
        slots.take(held_, device, std::bit_ceil(std::clamp(length, least_slot, max_length)));
    } catch (...) {
        IPCX_LOG(debug, "staging through the host, for want of a slot: %s", current_error().what());
    }
}

Slots::Lease::~Lease()
{
    if (!held_.empty()) {
        const Lock lock(slots_.mutex_);
        held_.front().last_use_ = Clock::now();
        slots_.idle_.splice(slots_.idle_.end(), held_);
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
    const bool has_freed = !old.empty();
    while (!old.empty()) {
        const Span span = old.front().span_;
        const auto reporting = dependencies_.exporter.reporting_free();
        old.pop_front();
        dependencies_.exporter.after_unmap(
            span); // The memory is back once the owners have unmapped it.
        bytes_ -= span.length;
    }
    return has_freed;
}

void Slots::take(std::list<Slot>& to, int device, uint64_t length)
{
    const auto take_idle = [&] {
        const Lock lock(mutex_);
        const auto fit = std::find_if(idle_.rbegin(), idle_.rend(), [&](const Slot& slot) {
            return slot.device_ == device && slot.length() >= length && !slot.is_spoiled_;
        });
        if (fit != idle_.rend()) {
            to.splice(to.end(), idle_, std::prev(fit.base()));
        }
        return !to.empty();
    };
    if (take_idle()) {
        return;
    }
    if (length > modest_length && bytes_ + length > slot_budget) {
        length = modest_length;
        if (take_idle()) {
            return;
        }
    }
    bytes_ += length;
    try {
        before_new_();
        to.emplace_back(dependencies_, device, length);
    } catch (...) {
        bytes_ -= length;
        throw;
    }
}

} // namespace ipcx::proxy
