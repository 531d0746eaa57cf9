#include "cuda/free_gate.h"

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

// Never destroyed, since a program may unregister memory as it exits. Not on the heap, since no
// caller may throw.
FreeGate& FreeGate::of_process()
{
    union Lasting {
        Lasting() : gate() {}
        ~Lasting() {} // NOLINT(modernize-use-equals-default)
        FreeGate gate;
    };
    static Lasting lasting;
    return lasting.gate;
}

bool FreeGate::enter(Pass& pass, Time deadline)
{
    const auto is_clear = [&]() IPCX_REQUIRES(mutex_) { return !is_opposed(pass); };
    Lock lock(mutex_);
    if (pass.side_ == Side::request_if_clear && !is_clear()) {
        return false;
    }
    // A free is listed while it waits, so that a stream of requests cannot starve it.
    if (pass.side_ == Side::request) {
        changed_.wait_until(lock, Time::max(), is_clear);
    }
    pass.next_ = std::exchange(passes_, &pass);
    if (!is_clear()) {
        changed_.wait_until(lock, deadline, is_clear);
    }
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
        if ((other->side_ == Side::free) != (pass.side_ == Side::free) &&
            std::ranges::find_first_of(pass.spans_, other->spans_, &Span::overlaps) !=
                pass.spans_.end()) {
            return true;
        }
    }
    return false;
}

} // namespace ipcx::cuda
