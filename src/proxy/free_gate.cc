#include "proxy/free_gate.h"

#include <algorithm>
#include <utility>

namespace ipcx::proxy {

FreeGate::Pass::Pass(FreeGate& gate, Side side, std::span<const Span> spans) noexcept
    : gate_(gate), side_(side), spans_(spans)
{
    gate_.enter(*this);
}

FreeGate::Pass::~Pass()
{
    gate_.leave(*this);
}

void FreeGate::enter(Pass& pass)
{
    const auto is_clear = [&]() IPCX_REQUIRES(mutex_) { return !is_opposed(pass); };
    Lock lock(mutex_);
    // A free is listed while it waits, so that a stream of requests cannot starve it.
    if (pass.side_ == Side::request) {
        changed_.wait_until(lock, Time::max(), is_clear);
    }
    pass.next_ = std::exchange(passes_, &pass);
    if (!is_clear()) {
        changed_.wait_until(lock, Clock::now() + timeout_, is_clear);
    }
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
        if (other->side_ != pass.side_ &&
            std::ranges::find_first_of(pass.spans_, other->spans_, &Span::overlaps) !=
                pass.spans_.end()) {
            return true;
        }
    }
    return false;
}

} // namespace ipcx::proxy
