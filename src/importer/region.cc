#include "importer/region.h"

#include "cuda/device.h"

#include <algorithm>

namespace ipcx::importer {

bool may_reach(int device, const cuda::Uuid& gpu)
{
    const int owning = cuda::find_device(gpu);
    return owning == cuda::no_device || owning == device || cuda::can_access_peer(device, owning);
}

void require_peer_access(int device, const cuda::Uuid& gpu)
{
    if (!may_reach(device, gpu)) {
        throw Error(Status::no_peer_access, "GPU %d cannot reach GPU %d", device,
                    cuda::find_device(gpu));
    }
}

Region::Region(const PackedRkey& key, const std::vector<Chunk>& chunks,
               std::shared_ptr<const Subscription> subscription, std::unique_ptr<Mapping> mapping)
    : handle_type_(key.handle_type), is_slot_(key.is_slot != 0), exporter_(key.exporter),
      gpu_(key.gpu), span_(key.token.span), chunks_(chunks.size()),
      by_device_(cuda::devices().size()), subscription_(std::move(subscription)),
      mapping_(std::move(mapping))
{
    uint64_t digest = 0;
    for (size_t i = 0; i < chunks.size(); ++i) {
        chunks_[i].chunk = chunks[i];
        chunks_[i].digest_before = digest;
        digest += digest_of(chunks[i]);
    }
}

bool Region::serves(const PackedRkey& key, size_t first_chunk) const
{
    if (key.handle_type != handle_type_ || key.chunk_count > chunks_.size() - first_chunk) {
        return false;
    }
    const ChunkState& last = chunks_[first_chunk + key.chunk_count - 1];
    const uint64_t digest =
        last.digest_before + digest_of(last.chunk) - chunks_[first_chunk].digest_before;
    return last.chunk.span.end() == key.token.span.end() && digest == key.token.digest &&
           status_of(key.token.span) == Status::ok;
}

bool Region::is_open_only_in(const cuda::Context& context) const
{
    return std::ranges::all_of(by_device_, [&](const DeviceMapping* known) {
        return known == nullptr || !known->context || known->context->id == context.id ||
               !known->context->is_alive();
    });
}

uint64_t Region::devices() const
{
    uint64_t devices = 0;
    for (size_t device = 0; device < by_device_.size(); ++device) {
        devices |= by_device_[device] != nullptr ? uint64_t{1} << device : 0;
    }
    return devices;
}

bool Region::invalidate(size_t index, Status reason)
{
    IPCX_ASSERT(reason != Status::ok);
    ChunkState& state = chunks_[index];
    if (Status valid = Status::ok; !state.status.compare_exchange_strong(valid, reason)) {
        return false;
    }
    ++invalid_count_; // Before the chunk is listed, so that `status_of` sees it by then.
    ChunkState* head = newly_invalid_;
    do {
        state.next_invalid = head;
    } while (!newly_invalid_.compare_exchange_weak(head, &state));
    return true;
}

bool Region::has_drained(Drain& drain)
{
    for (size_t phase = 0; phase < drain.size(); ++phase) {
        drain[phase] = drain[phase] || in_flight_[phase] == 0;
    }
    // Only a phase that has emptied takes the new copies, so that nobody's wait starts over.
    if (const bool current = phase_; !drain[current ? 1 : 0] && in_flight_[current ? 0 : 1] == 0) {
        phase_ = !current;
    }
    return drain[0] && drain[1];
}

uint64_t Region::close_invalid_chunks() noexcept
{
    if (!mutex_.try_lock()) {
        return 0;
    }
    const Lock lock(mutex_, std::adopt_lock);
    const cuda::CaptureGuard capture;
    uint64_t bytes = 0;
    while (mapping_) {
        if (draining_ == nullptr) {
            draining_ = newly_invalid_.exchange(nullptr);
            drain_ = {};
        }
        if (draining_ == nullptr || has_lent_pointers() || !has_drained(drain_)) {
            break;
        }
        size_t closed = closed_count_;
        for (; draining_ != nullptr; draining_ = draining_->next_invalid, ++closed) {
            mapping_->close_chunk(draining_ - chunks_.data());
            bytes += draining_->chunk.span.length;
        }
        IPCX_ASSERT(closed <= invalid_count_);
        if (closed == chunks_.size()) {
            mapping_.reset();
            subscription_.reset();
        }
        closed_count_ = closed;
    }
    return bytes;
}

void Region::abandon()
{
    const Lock lock(mutex_);
    static_cast<void>(mapping_.release());
    closed_count_ = chunks_.size();
}

Status Region::scan_status(Span span) const
{
    auto state = std::ranges::partition_point(
        chunks_, [&](const ChunkState& each) { return each.chunk.span.end() <= span.start; });
    for (; state != chunks_.end() && state->chunk.span.start < span.end(); ++state) {
        if (const Status status = state->status; status != Status::ok) {
            return status;
        }
    }
    return Status::ok;
}

const DeviceMapping& Region::find_or_open(const cuda::Context& context)
{
    std::atomic<const DeviceMapping*>& slot = by_device_[context.device];
    // A handle opens in one context per device. Its other contexts reach it through the driver.
    const auto usable = [&]() -> const DeviceMapping* {
        const DeviceMapping* known = slot;
        return known != nullptr && (!known->context || known->context->is_alive()) ? known
                                                                                   : nullptr;
    };
    if (const DeviceMapping* known = usable()) {
        return *known;
    }
    require_peer_access(context.device, gpu_);

    const Lock lock(mutex_);
    if (const DeviceMapping* known = usable()) {
        return *known;
    }
    if (!mapping_) {
        throw Error(scan_status(span_), "the key's memory is no longer mapped");
    }
    std::forward_list<DeviceMapping> opened(1); // Allocated first: what is opened must be recorded.
    const ImportScope scope(handle_type_, context);
    opened.front() = mapping_->open(context);
    device_mappings_.splice_after(device_mappings_.before_begin(), opened);
    slot = &device_mappings_.front();
    return device_mappings_.front();
}

} // namespace ipcx::importer
