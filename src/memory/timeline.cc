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
        // A batch that was retracted never finishes.
        return found == all_.end() || found->second->has_finished(mark.batch) ||
               !has_reached(found->second->begun(), mark.batch);
    });
}

Timeline::Timeline(Timelines& timelines, std::atomic<uint32_t>& done)
    : timelines_(timelines), done_(done)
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

} // namespace ipcx::memory
