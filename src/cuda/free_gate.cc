#include "cuda/free_gate.h"

#include "util/lasting.h"

#include <algorithm>
#include <utility>

namespace ipcx::cuda {

FreeGate::Pass::Pass(FreeGate& gate, Side side, std::span<const Span> spans, Time deadline) noexcept
    : gate_(gate), side_(side), spans_(spans),
      is_held_(spans.empty() || gate.enter(*this, deadline))
{
}

FreeGate::Pass::Pass(Pass&& other, std::span<const Span> copy_of_its_spans) noexcept
    : gate_(other.gate_), side_(other.side_), spans_(copy_of_its_spans),
      is_held_(std::exchange(other.is_held_, false))
{
    if (is_held_ && !spans_.empty()) {
        gate_.leave(other, this);
    }
}

FreeGate::Pass::~Pass()
{
    if (is_held_ && !spans_.empty()) {
        gate_.leave(*this, nullptr);
    }
}

bool FreeGate::Pass::wait_until_clear(Time deadline) const noexcept
{
    Lock lock(gate_.mutex_);
    return gate_.changed_.wait_until(
        lock, deadline, [&]() IPCX_REQUIRES(gate_.mutex_) { return !gate_.is_opposed(*this); });
}

FreeGate& FreeGate::of_process()
{
    return Lasting<FreeGate>::get();
}

bool FreeGate::enter(Pass& pass, Time deadline)
{
    const auto is_clear = [&]() IPCX_REQUIRES(mutex_) { return !is_opposed(pass); };
    Lock lock(mutex_);
    if (pass.side_ != Side::free && !changed_.wait_until(lock, deadline, is_clear)) {
        return false;
    }
    pass.next_ = std::exchange(passes_, &pass);
    return true;
}

void FreeGate::leave(const Pass& pass, Pass* heir)
{
    const Lock lock(mutex_);
    Pass** link = &passes_;
    while (*link != &pass) {
        link = &(*link)->next_;
    }
    *link = pass.next_;
    if (heir != nullptr) {
        heir->next_ = std::exchange(passes_, heir);
    }
    changed_.notify_all();
}

bool FreeGate::is_opposed(const Pass& pass) const
{
    for (const Pass* other = passes_; other != nullptr; other = other->next_) {
        // A reset may make driver calls that reach ipcx's memory hooks.
        const bool is_own_reset = other->side_ == Side::reset && other->thread_ == pass.thread_;
        if ((other->side_ == Side::use) != (pass.side_ == Side::use) && !is_own_reset &&
            std::ranges::find_first_of(pass.spans_, other->spans_, &Span::overlaps) !=
                pass.spans_.end()) {
            return true;
        }
    }
    return false;
}

} // namespace ipcx::cuda
