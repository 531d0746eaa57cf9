#include "proxy/slot_copier.h"

namespace ipcx::proxy {

SlotCopier::~SlotCopier()
{
    if (queue_) {
        queue_->close(endpoint_);
    }
}

void SlotCopier::start(Way way, std::span<const Staged> parts, importer::UnpackedRkey& slot)
{
    if (!queue_) {
        queue_.emplace(
            dependencies_.contexts, nullptr,
            copy::QueueSettings{dependencies_.forced_engine, dependencies_.channel.timeout()});
    }
    iov_.clear();
    for (const auto& [own, offset] : parts) {
        iov_.push_back({own, slot.bounds().start + offset, &slot});
    }
    const SomeContext context(dependencies_.contexts);
    endpoint_.failure = Status::ok;
    queue_->post(endpoint_, way == Way::into_staging ? copy::Direction::put : copy::Direction::get,
                 iov_, nullptr);
    queue_->flush(endpoint_, nullptr, false);
}

void SlotCopier::cancel() noexcept
{
    queue_->flush(endpoint_, nullptr, true);
}

std::optional<Status> SlotCopier::poll() noexcept
{
    queue_->progress();
    return queue_->is_flushed() ? std::optional(endpoint_.failure.load()) : std::nullopt;
}

} // namespace ipcx::proxy
