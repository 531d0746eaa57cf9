// One entry of the mapping cache: a peer's allocation, or a run of its VMM chunks, mapped here.
#pragma once

#include "memory/mapping.h"
#include "memory/owner_link.h"

#include <forward_list>
#include <list>

namespace ipcx::memory {

// Throws Status::no_peer_access if `device` is known not to reach that GPU.
void require_peer_access(int device, const cuda::Uuid& gpu);

// Each allocation or chunk is a piece. A piece is first revoked, after which no copy starts on it,
// and closed once the copies under way have ended. Spans are the owner's addresses.
class Region {
public:
    Region(const Key& key, const std::vector<Item>& items, std::shared_ptr<const Watch> watch,
           std::unique_ptr<Mapping> mapping);

    [[nodiscard]] Kind kind() const { return kind_; }
    [[nodiscard]] const peer::Identity& owner() const { return owner_; }
    [[nodiscard]] const cuda::Uuid& gpu() const { return gpu_; }
    [[nodiscard]] Span span() const { return span_; }
    [[nodiscard]] size_t piece_count() const { return pieces_.size(); }
    [[nodiscard]] const Item& item(size_t piece) const { return pieces_[piece].item; }

    // Whether the key is for just the memory that this region has from `first_piece` on.
    [[nodiscard]] bool serves(const Key& key, size_t first_piece) const;

    // Takes no lock unless the device has yet to map the memory. Throws if it cannot.
    const View& view_for(const cuda::Context& context)
    {
        const View* view = views_[context.device].load(std::memory_order_acquire);
        if (view != nullptr && (!view->context || view->context->id == context.id)) {
            return *view;
        }
        return find_or_open_view(context);
    }

    // Whether closing would wait for the kernels of no other context.
    [[nodiscard]] bool is_open_only_in(const cuda::Context& context) const;

    // A bit for each device that has mapped it.
    [[nodiscard]] uint64_t devices() const;

    // Ok, or the reason why a piece in `span` was revoked.
    [[nodiscard]] Status status_of(Span span) const
    {
        return revoked_count_ == 0 ? Status::ok : scan_status(span);
    }
    [[nodiscard]] bool is_revoked(size_t piece) const
    {
        return pieces_[piece].status != Status::ok;
    }
    [[nodiscard]] size_t live_pieces() const { return pieces_.size() - revoked_count_; }

    // Returns whether the piece was live.
    bool revoke(size_t piece, Status reason);

    // Held by each batch from before it checks `status_of` until it has ended. Returns the phase to
    // give back.
    bool pin()
    {
        const bool phase = phase_;
        ++pins_[phase ? 1 : 0];
        return phase;
    }
    void unpin(bool phase) { --pins_[phase ? 1 : 0]; }

    // Whether the pins that were held at the first call with this `seen` have been given back.
    // Copies to other pieces may go on for ever, so new pins are counted apart meanwhile.
    using SeenUnpinned = std::array<bool, 2>;
    bool has_drained(SeenUnpinned& seen);

    // While the program has a pointer into it, nothing is closed.
    void lend_pointer() { ++lent_pointers_; }
    void return_pointer() { --lent_pointers_; }
    [[nodiscard]] bool has_lent_pointers() const { return lent_pointers_ != 0; }

    // Closes revoked pieces, or with none named all of them. Returns the bytes closed, or nothing
    // if another thread is at the mapping.
    std::optional<uint64_t> try_close(std::span<const uint32_t> pieces) noexcept;
    void abandon(); // Leaves the memory mapped for good.
    [[nodiscard]] bool is_closed() const { return closed_; }

private:
    friend class RegionTable;

    struct Piece {
        Item item;
        uint64_t digest_before = 0;
        std::atomic<Status> status{Status::ok};
        bool closed = false;
    };

    [[nodiscard]] size_t piece_at(uint64_t address) const;
    [[nodiscard]] Status scan_status(Span span) const;
    const View& find_or_open_view(const cuda::Context& context);

    const Kind kind_;
    const peer::Identity owner_;
    const cuda::Uuid gpu_;
    const Span span_;
    std::vector<Piece> pieces_;
    std::vector<std::atomic<const View*>> views_; // By device.
    std::atomic<size_t> revoked_count_{0};
    std::array<std::atomic<uint32_t>, 2> pins_{}; // By phase.
    std::atomic<bool> phase_{false};
    std::atomic<uint32_t> lent_pointers_{0};
    std::atomic<bool> closed_{false};

    // Held across driver calls, but only by those who open or close this very memory.
    std::mutex mapping_mutex_;
    std::shared_ptr<const Watch> watch_;
    std::unique_ptr<Mapping> mapping_;
    std::forward_list<View> all_views_;
    size_t closed_count_ = 0;

    // The table's, under its lock.
    enum class Standing : uint8_t { in_use, idle, surplus, retired };
    Standing standing_ = Standing::in_use;
    bool superseded_ = false;
    bool unwatched_ = false;
    size_t leases_ = 0;
    std::list<std::shared_ptr<Region>>::iterator place_;
};

} // namespace ipcx::memory
