#include "memory/vmm.h"

namespace ipcx::memory {
namespace {

using Handles = std::vector<std::shared_ptr<cuda::ChunkHandle>>;

class Vmm final : public Mapping {
public:
    Vmm(const std::vector<Item>& chunks, const Handles& handles)
        : reservation_(chunks.back().span.end() - chunks.front().span.start), slots_(chunks.size())
    {
        uint64_t address = reservation_.address();
        for (size_t i = 0; i < chunks.size(); ++i) {
            Slot& slot = slots_[i];
            slot.place = {address, chunks[i].span.length};
            slot.handle = handles[i];
            slot.mapping.emplace(reservation_, slot.place, *slot.handle);
            address = slot.place.end();
        }
    }

    View open(const cuda::Context& context) override
    {
        // One call for each run of chunks that are still mapped.
        Span run;
        for (size_t i = 0; i < slots_.size(); ++i) {
            if (!slots_[i].mapping) {
                continue;
            }
            run = {run.length == 0 ? slots_[i].place.start : run.start,
                   run.length + slots_[i].place.length};
            if (i + 1 == slots_.size() || !slots_[i + 1].mapping) {
                cuda::grant_access(std::exchange(run, {}), context.device);
            }
        }
        return {reservation_.address(), std::nullopt};
    }

    void drop_piece(size_t piece) override
    {
        slots_[piece].mapping.reset();
        slots_[piece].handle.reset();
    }

    [[nodiscard]] std::shared_ptr<cuda::ChunkHandle> share_piece(size_t piece) const override
    {
        return slots_[piece].handle;
    }

private:
    struct Slot {
        Span place;
        std::shared_ptr<cuda::ChunkHandle> handle;
        std::optional<cuda::ChunkMapping> mapping;
    };

    cuda::Reservation reservation_;
    std::vector<Slot> slots_;
};

// A few at a time, closing their descriptors at once, so that the open-file limit does not matter.
void fetch_missing(OwnerLink& owner, const std::vector<Item>& chunks, Handles& handles)
{
    std::vector<Item> missing;
    for (size_t i = 0; i < chunks.size(); ++i) {
        if (!handles[i]) {
            missing.push_back(chunks[i]);
        }
    }
    auto gap = handles.begin();
    for (std::span<const Item> rest = missing; !rest.empty();) {
        for (const cuda::Shareable& shareable : owner.export_chunks(rest)) {
            while (*gap) {
                ++gap;
            }
            *gap = std::make_shared<cuda::ChunkHandle>(shareable);
            rest = rest.subspan(1);
        }
    }
}

} // namespace

std::unique_ptr<Mapping> map_vmm(OwnerLink& owner, const std::vector<Item>& chunks, Handles handles)
{
    fetch_missing(owner, chunks, handles);
    return std::make_unique<Vmm>(chunks, handles);
}

} // namespace ipcx::memory
