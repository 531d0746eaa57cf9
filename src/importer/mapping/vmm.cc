#include "importer/mapping/vmm.h"

#include "cuda/vmm.h"
#include "util/log.h"
#include "util/mutex.h"

#include <algorithm>

namespace ipcx::importer {
namespace {

// Addresses cost nothing, but a process has only 128 TiB of them.
constexpr uint64_t longest_mirror = uint64_t{1} << 40;

class MappedChunk;
using MappedChunks = std::vector<std::shared_ptr<MappedChunk>>;

} // namespace

// Lives while a chunk is mapped in it. Spans are the exporter's addresses.
class Mirror {
public:
    explicit Mirror(Span span) : span(span), reservation(span.length) {}

    [[nodiscard]] Span place_of(Span mapped) const
    {
        return {reservation.address() + (mapped.start - span.start), mapped.length};
    }

    // Fills in the chunks that are mapped here. Returns false if others lie in the way of the rest.
    bool find(const std::vector<Chunk>& chunks, MappedChunks& found);

    struct Entry {
        Chunk chunk;
        std::weak_ptr<MappedChunk> mapped; // Expired while it is being unmapped.
    };

    const Span span;
    cuda::Reservation reservation;
    Mutex mutex{LockRank::mirror};
    std::map<uint64_t, Entry> entries IPCX_GUARDED_BY(mutex); // By their end.
};

namespace {

class MappedChunk {
public:
    MappedChunk(std::shared_ptr<Mirror> mirror, Span span,
                std::shared_ptr<cuda::ChunkHandle> mapped)
        : handle(std::move(mapped)), place(mirror->place_of(span)), mirror_(std::move(mirror)),
          end_(span.end()), mapping_(std::in_place, mirror_->reservation, place, *handle)
    {
    }
    MappedChunk(const MappedChunk&) = delete;
    MappedChunk& operator=(const MappedChunk&) = delete;

    ~MappedChunk()
    {
        mapping_.reset();
        const Lock lock(mirror_->mutex);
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
    explicit Vmm(MappedChunks mapped_chunks)
        : address_(mapped_chunks.front()->place.start), mapped_chunks_(std::move(mapped_chunks))
    {
    }

    DeviceMapping open(const cuda::Context& context) override
    {
        const uint64_t device = uint64_t{1} << context.device;
        const auto lacks_access = [&](const std::shared_ptr<MappedChunk>& mapped) {
            return mapped && (mapped->granted_devices & device) == 0;
        };
        // One call for each run of such chunks.
        auto first = std::ranges::find_if(mapped_chunks_, lacks_access);
        while (first != mapped_chunks_.end()) {
            const auto end = std::find_if_not(first + 1, mapped_chunks_.end(), lacks_access);
            const uint64_t start = (*first)->place.start;
            cuda::grant_access({start, (*std::prev(end))->place.end() - start}, context.device);
            std::for_each(first, end,
                          [&](const auto& mapped) { mapped->granted_devices |= device; });
            first = std::find_if(end, mapped_chunks_.end(), lacks_access);
        }
        return {address_, std::nullopt};
    }

    void close_chunk(size_t index) override { mapped_chunks_[index].reset(); }

private:
    const uint64_t address_;
    MappedChunks mapped_chunks_;
};

std::shared_ptr<MappedChunk> map_chunk(const std::shared_ptr<Mirror>& mirror, const Chunk& chunk,
                                       std::shared_ptr<cuda::ChunkHandle> handle)
{
    auto mapped = std::make_shared<MappedChunk>(mirror, chunk.span, std::move(handle));
    const Lock lock(mirror->mutex);
    mirror->entries.emplace(chunk.span.end(), Mirror::Entry{chunk, mapped});
    return mapped;
}

// A few at a time, closing their descriptors at once, so that the open-file limit does not matter.
void map_missing(ExporterClient& exporter, const std::shared_ptr<Mirror>& mirror,
                 const std::vector<Chunk>& chunks, MappedChunks& mapped_chunks,
                 const std::function<void()>& check)
{
    std::vector<Chunk> missing;
    for (size_t i = 0; i < chunks.size(); ++i) {
        if (!mapped_chunks[i]) {
            missing.push_back(chunks[i]);
        }
    }
    auto gap = mapped_chunks.begin();
    for (std::span<const Chunk> rest = missing; !rest.empty();) {
        for (const cuda::Shareable& shareable : exporter.export_chunks(rest)) {
            check();
            gap = std::find(gap, mapped_chunks.end(), nullptr);
            *gap = map_chunk(mirror, rest.front(), std::make_shared<cuda::ChunkHandle>(shareable));
            rest = rest.subspan(1);
        }
    }
}

} // namespace

bool Mirror::find(const std::vector<Chunk>& chunks, MappedChunks& found)
{
    bool is_clear = true;
    const Lock lock(mutex);
    for (size_t i = 0; i < chunks.size(); ++i) {
        const auto entry = entries.upper_bound(chunks[i].span.start);
        if (entry != entries.end() && entry->second.chunk.span.overlaps(chunks[i].span)) {
            found[i] = entry->second.chunk == chunks[i] ? entry->second.mapped.lock() : nullptr;
            is_clear = is_clear && found[i];
        }
    }
    return is_clear;
}

std::unique_ptr<Mapping> Reservations::map(ExporterClient& exporter, const PackedRkey& key,
                                           const std::vector<Chunk>& chunks,
                                           const std::function<void()>& check)
{
    MappedChunks mapped_chunks(chunks.size());
    std::shared_ptr<Mirror> mirror = mirror_for(key, false);
    if (!mirror->find(chunks, mapped_chunks)) {
        // A copy or a pointer still uses a chunk that the exporter has replaced.
        mirror = mirror_for(key, true);
        for (size_t i = 0; i < chunks.size(); ++i) {
            mapped_chunks[i] =
                mapped_chunks[i] ? map_chunk(mirror, chunks[i], mapped_chunks[i]->handle) : nullptr;
        }
    }
    map_missing(exporter, mirror, chunks, mapped_chunks, check);
    return std::make_unique<Vmm>(std::move(mapped_chunks));
}

std::shared_ptr<Mirror> Reservations::mirror_for(const PackedRkey& key, bool anew)
{
    const Span whole = key.vmm().reservation;
    if (whole.wraps() || whole.length > longest_mirror || !whole.contains(key.token.span)) {
        return std::make_shared<Mirror>(key.token.span);
    }
    const Name name{key.exporter, whole.start, whole.length};
    const Lock lock(mutex_);
    std::shared_ptr<Mirror> mirror = mirrors_[name].lock();
    if (!mirror || anew) {
        std::erase_if(mirrors_, [](const auto& entry) { return entry.second.expired(); });
        try {
            mirror = std::make_shared<Mirror>(whole);
        } catch (const Error& error) {
            IPCX_LOG(debug, "mapping a key's chunks by themselves: %s", error.what());
            return std::make_shared<Mirror>(key.token.span);
        }
        mirrors_[name] = mirror;
    }
    return mirror;
}

} // namespace ipcx::importer
