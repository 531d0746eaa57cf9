#include "copy/flow.h"

namespace ipcx::copy {

void Flow::fence()
{
    if (outstanding_ == 0 || fenced_) {
        return;
    }
    epochs_.push({});
    barrier_ = epochs_.tail() - 1;
    fenced_ = true;
}

void Flow::add_flush(void* completion)
{
    epochs_.make_room(1);
    epochs_.back().flush.completion = completion;
    epochs_.push({});
}

std::optional<Flow::Flush> Flow::take_epoch(bool regardless)
{
    if (!has_closed_epochs() || (epochs_.front().outstanding != 0 && !regardless)) {
        return std::nullopt;
    }
    const Flush flush = epochs_.pop().flush;
    if (flush.completion == nullptr && flush.status != Status::ok) {
        epochs_.front().flush.status = flush.status; // A fence reports nothing.
    }
    return flush;
}

} // namespace ipcx::copy
