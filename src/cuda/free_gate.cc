#include "cuda/free_gate.h"

#include <algorithm>
#include <utility>

namespace ipcx::cuda {

FreeGate::Pass::Pass(FreeGate& gate, Side side, std::span<const Span> spans) noexcept
    : gate_(gate), side_(side), spans_(spans), is_held_(spans.empty() || gate.enter(*this))
{
}

FreeGate::Pass::~Pass()
{
    if (is_held_ && !spans_.empty()) {
        gate_.leave(*this);
    }
}

// Never destroyed, since a program may unregister memory as it exits.
FreeGate& FreeGate::of_process()
{
    union Lasting {
        Lasting() : gate(std::chrono::seconds(2)) {}
        ~Lasting() {} // NOLINT(modernize-use-equals-default)
        FreeGate gate;
    };
    static Lasting lasting;
    return lasting.gate;
}

bool FreeGate::enter(Pass& pass)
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
        changed_.wait_until(lock, Clock::now() + timeout_, is_clear);
    }
    return true;
}

void FreeGate::leave(const Pass& pass)
{
    const Lock lock(mutex_);
    Pass** link = &passes_;
    while (*link != &pass) {
        link = &(*link)->next_;
    }
    *link = pass.next_;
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
