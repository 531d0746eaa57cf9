#include "memory/region.h"

#include "cuda/device.h"

#include <algorithm>

namespace ipcx::memory {

void require_peer_access(int device, const cuda::Uuid& gpu)
{
    const int owning = cuda::find_device(gpu);
    if (owning != cuda::no_device && owning != device && !cuda::can_access_peer(device, owning)) {
        throw Error(Status::no_peer_access, "GPU %d cannot reach GPU %d", device, owning);
    }
}

Region::Region(const Key& key, const std::vector<Item>& items, std::shared_ptr<const Watch> watch,
               std::unique_ptr<Mapping> mapping)
    : kind_(key.kind), owner_(key.owner), gpu_(key.gpu), span_(key.grant.span),
      pieces_(items.size()), views_(cuda::devices().size()), watch_(std::move(watch)),
      mapping_(std::move(mapping))
{
    uint64_t digest = 0;
    for (size_t i = 0; i < items.size(); ++i) {
        pieces_[i].item = items[i];
        pieces_[i].digest_before = digest;
        digest += digest_of(items[i]);
    }
}

bool Region::serves(const Key& key, size_t first_piece) const
{
    if (key.kind != kind_ || key.item_count > pieces_.size() - first_piece) {
        return false;
    }
    const Piece& last = pieces_[first_piece + key.item_count - 1];
    const uint64_t digest =
        last.digest_before + digest_of(last.item) - pieces_[first_piece].digest_before;
    return last.item.span.end() == key.grant.span.end() && digest == key.grant.digest &&
           status_of(key.grant.span) == Status::ok;
}

bool Region::is_open_only_in(const cuda::Context& context) const
{
    return std::ranges::all_of(views_, [&](const std::atomic<const View*>& slot) {
        const View* view = slot;
        return view == nullptr || !view->context || view->context->id == context.id ||
               !view->context->is_alive();
    });
}

uint64_t Region::devices() const
{
    uint64_t devices = 0;
    for (size_t device = 0; device < views_.size(); ++device) {
        devices |= views_[device] != nullptr ? uint64_t{1} << device : 0;
    }
    return devices;
}

bool Region::revoke(size_t piece, Status reason)
{
    Status live = Status::ok;
    if (!pieces_[piece].status.compare_exchange_strong(live, reason)) {
        return false;
    }
    ++revoked_count_;
    return true;
}

bool Region::has_drained(SeenUnpinned& seen)
{
    for (size_t phase = 0; phase < seen.size(); ++phase) {
        seen[phase] = seen[phase] || pins_[phase] == 0;
    }
    // Only a phase that has emptied takes the new pins, so that nobody's wait starts over.
    if (const bool current = phase_; !seen[current ? 1 : 0] && pins_[current ? 0 : 1] == 0) {
        phase_ = !current;
    }
    return seen[0] && seen[1];
}

std::optional<uint64_t> Region::try_close(std::span<const uint32_t> pieces) noexcept
{
    const std::unique_lock lock(mapping_mutex_, std::try_to_lock);
    if (!lock) {
        return std::nullopt;
    }
    const cuda::CaptureGuard capture;
    uint64_t bytes = 0;
    const auto close = [&](size_t piece) {
        if (!std::exchange(pieces_[piece].closed, true)) {
            mapping_->drop_piece(piece);
            bytes += item(piece).span.length;
            ++closed_count_;
        }
    };
    std::ranges::for_each(pieces, close);
    for (size_t piece = 0; pieces.empty() && piece < pieces_.size(); ++piece) {
        close(piece);
    }
    if (closed_count_ == pieces_.size()) {
        mapping_.reset();
        watch_.reset();
        closed_ = true;
    }
    return bytes;
}

void Region::abandon()
{
    const std::lock_guard lock(mapping_mutex_);
    static_cast<void>(mapping_.release());
    closed_ = true;
}

size_t Region::piece_at(uint64_t address) const
{
    const auto found = std::ranges::partition_point(
        pieces_, [&](const Piece& piece) { return piece.item.span.end() <= address; });
    return static_cast<size_t>(found - pieces_.begin());
}

Status Region::scan_status(Span span) const
{
    for (size_t piece = piece_at(span.start);
         piece < pieces_.size() && item(piece).span.start < span.end(); ++piece) {
        if (const Status status = pieces_[piece].status; status != Status::ok) {
            return status;
        }
    }
    return Status::ok;
}

const View& Region::find_or_open_view(const cuda::Context& context)
{
    std::atomic<const View*>& slot = views_[context.device];
    // A handle opens in one context per device. Its other contexts reach it through the driver.
    const auto usable = [&]() -> const View* {
        const View* view = slot;
        return view != nullptr && (!view->context || view->context->is_alive()) ? view : nullptr;
    };
    if (const View* view = usable()) {
        return *view;
    }
    require_peer_access(context.device, gpu_);

    const std::lock_guard lock(mapping_mutex_);
    if (const View* view = usable()) {
        return *view;
    }
    if (!mapping_) {
        throw Error(scan_status(span_), "the key's memory is no longer mapped");
    }
    std::forward_list<View> opened(1); // Allocated first: what is opened must be recorded.
    const cuda::ContextScope scope(context);
    opened.front() = mapping_->open(context);
    all_views_.splice_after(all_views_.before_begin(), opened);
    slot = &all_views_.front();
    return all_views_.front();
}

} // namespace ipcx::memory
