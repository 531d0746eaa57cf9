#include "memory/timeline.h"

#include <algorithm>

namespace ipcx::memory {

std::vector<Timelines::Mark> Timelines::unfinished() const
{
    const std::lock_guard lock(mutex_);
    std::vector<Mark> marks;
    for (const auto& [id, timeline] : all_) {
        if (const uint32_t batch = timeline->begun(); !timeline->has_finished(batch)) {
            marks.push_back({id, batch});
        }
    }
    return marks;
}

bool Timelines::have_passed(const std::vector<Mark>& marks) const
{
    const std::lock_guard lock(mutex_);
    return std::ranges::all_of(marks, [&](const Mark& mark) {
        const auto found = all_.find(mark.timeline);
        return found == all_.end() || found->second->has_passed(mark.batch);
    });
}

Timeline::Timeline(Timelines& timelines, std::atomic<uint32_t>& done, std::function<bool()> is_idle)
    : timelines_(timelines), done_(done), is_idle_(std::move(is_idle))
{
    const std::lock_guard lock(timelines.mutex_);
    id_ = ++timelines.last_id_;
    timelines.all_.emplace(id_, this);
}

Timeline::~Timeline()
{
    const std::lock_guard lock(timelines_.mutex_);
    timelines_.all_.erase(id_);
}

bool Timeline::has_passed(uint32_t batch) const
{
    // A batch that was retracted never finishes.
    if (has_finished(batch) || !has_reached(begun(), batch)) {
        return true;
    }
    // An idle stream says nothing of a batch that it has yet to be given.
    const std::optional<uint32_t> given = unreported();
    return given && has_reached(*given, batch) && is_idle_();
}

} // namespace ipcx::memory
