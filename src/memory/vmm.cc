#include "memory/vmm.h"

#include "cuda/vmm.h"
#include "util/log.h"

#include <algorithm>

namespace ipcx::memory {
namespace {

// Addresses cost nothing, but a process has only 128 TiB of them.
constexpr uint64_t longest_mirror = uint64_t{1} << 40;

class MappedChunk;
using Chunks = std::vector<std::shared_ptr<MappedChunk>>;

} // namespace

// Lives while a chunk is mapped in it. Spans are the owner's addresses.
class Mirror {
public:
    explicit Mirror(Span span) : span(span), reservation(span.length) {}

    [[nodiscard]] Span place_of(Span chunk) const
    {
        return {reservation.address() + (chunk.start - span.start), chunk.length};
    }

    // Fills in the chunks that are mapped here. Returns false if others lie in the way of the rest.
    bool find(const std::vector<Item>& items, Chunks& found);

    struct Entry {
        Item item;
        std::weak_ptr<MappedChunk> chunk; // Expired while it is being unmapped.
    };

    const Span span;
    cuda::Reservation reservation;
    std::mutex mutex;
    std::map<uint64_t, Entry> entries; // By their end.
};

namespace {

class MappedChunk {
public:
    MappedChunk(std::shared_ptr<Mirror> mirror, Span span, std::shared_ptr<cuda::ChunkHandle> chunk)
        : handle(std::move(chunk)), place(mirror->place_of(span)), mirror_(std::move(mirror)),
          end_(span.end()), mapping_(std::in_place, mirror_->reservation, place, *handle)
    {
    }
    MappedChunk(const MappedChunk&) = delete;
    MappedChunk& operator=(const MappedChunk&) = delete;

    ~MappedChunk()
    {
        mapping_.reset();
        const std::lock_guard lock(mirror_->mutex);
        mirror_->entries.erase(end_);
    }

    const std::shared_ptr<cuda::ChunkHandle> handle;
    const Span place;
    std::atomic<uint64_t> granted_devices{0};

private:
    const std::shared_ptr<Mirror> mirror_;
    const uint64_t end_;
    std::optional<cuda::ChunkMapping> mapping_;
};

class Vmm final : public Mapping {
public:
    explicit Vmm(Chunks chunks) : address_(chunks.front()->place.start), chunks_(std::move(chunks))
    {
    }

    View open(const cuda::Context& context) override
    {
        const uint64_t device = uint64_t{1} << context.device;
        const auto lacks_access = [&](const std::shared_ptr<MappedChunk>& chunk) {
            return chunk && (chunk->granted_devices & device) == 0;
        };
        // One call for each run of such chunks.
        auto first = std::ranges::find_if(chunks_, lacks_access);
        while (first != chunks_.end()) {
            const auto end = std::find_if_not(first + 1, chunks_.end(), lacks_access);
            const uint64_t start = (*first)->place.start;
            cuda::grant_access({start, (*std::prev(end))->place.end() - start}, context.device);
            std::for_each(first, end, [&](const auto& chunk) { chunk->granted_devices |= device; });
            first = std::find_if(end, chunks_.end(), lacks_access);
        }
        return {address_, std::nullopt};
    }

    void drop_piece(size_t piece) override { chunks_[piece].reset(); }

private:
    const uint64_t address_;
    Chunks chunks_;
};

std::shared_ptr<MappedChunk> map_chunk(const std::shared_ptr<Mirror>& mirror, const Item& item,
                                       std::shared_ptr<cuda::ChunkHandle> handle)
{
    auto chunk = std::make_shared<MappedChunk>(mirror, item.span, std::move(handle));
    const std::lock_guard lock(mirror->mutex);
    mirror->entries.emplace(item.span.end(), Mirror::Entry{item, chunk});
    return chunk;
}

// A few at a time, closing their descriptors at once, so that the open-file limit does not matter.
void map_missing(OwnerLink& owner, const std::shared_ptr<Mirror>& mirror,
                 const std::vector<Item>& items, Chunks& chunks)
{
    std::vector<Item> missing;
    for (size_t i = 0; i < items.size(); ++i) {
        if (!chunks[i]) {
            missing.push_back(items[i]);
        }
    }
    auto gap = chunks.begin();
    for (std::span<const Item> rest = missing; !rest.empty();) {
        for (const cuda::Shareable& shareable : owner.export_chunks(rest)) {
            gap = std::find(gap, chunks.end(), nullptr);
            *gap = map_chunk(mirror, rest.front(), std::make_shared<cuda::ChunkHandle>(shareable));
            rest = rest.subspan(1);
        }
    }
}

} // namespace

bool Mirror::find(const std::vector<Item>& items, Chunks& found)
{
    bool is_clear = true;
    const std::lock_guard lock(mutex);
    for (size_t i = 0; i < items.size(); ++i) {
        const auto entry = entries.upper_bound(items[i].span.start);
        if (entry != entries.end() && entry->second.item.span.overlaps(items[i].span)) {
            found[i] = entry->second.item == items[i] ? entry->second.chunk.lock() : nullptr;
            is_clear = is_clear && found[i];
        }
    }
    return is_clear;
}

std::unique_ptr<Mapping> Reservations::map(OwnerLink& owner, const Key& key,
                                           const std::vector<Item>& items)
{
    Chunks chunks(items.size());
    std::shared_ptr<Mirror> mirror = mirror_for(key, false);
    if (!mirror->find(items, chunks)) {
        // A copy or a pointer still uses a chunk that the owner has replaced.
        mirror = mirror_for(key, true);
        for (size_t i = 0; i < items.size(); ++i) {
            chunks[i] = chunks[i] ? map_chunk(mirror, items[i], chunks[i]->handle) : nullptr;
        }
    }
    map_missing(owner, mirror, items, chunks);
    return std::make_unique<Vmm>(std::move(chunks));
}

std::shared_ptr<Mirror> Reservations::mirror_for(const Key& key, bool anew)
{
    const Span whole = reservation_in(key);
    if (whole.wraps() || whole.length > longest_mirror || !whole.contains(key.grant.span)) {
        return std::make_shared<Mirror>(key.grant.span);
    }
    const Name name{key.owner, whole.start, whole.length};
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Mirror> mirror = mirrors_[name].lock();
    if (!mirror || anew) {
        std::erase_if(mirrors_, [](const auto& entry) { return entry.second.expired(); });
        try {
            mirror = std::make_shared<Mirror>(whole);
        } catch (const Error& error) {
            IPCX_LOG(debug, "mapping a key's chunks by themselves: %s", error.what());
            return std::make_shared<Mirror>(key.grant.span);
        }
        mirrors_[name] = mirror;
    }
    return mirror;
}

} // namespace ipcx::memory
