#include "copy/hazards.h"

#include <bit>

namespace ipcx::copy {
namespace {

// So few are compared sooner than the table is cleared.
constexpr size_t few = 32;

} // namespace

void Hazards::reserve(size_t accesses)
{
    accesses_.reserve(accesses);
    for (Index* index : {&written_, &read_}) {
        index->first.reserve(size_t{1} << Index::hash_bits);
        index->next.reserve(accesses);
    }
}

void Hazards::clear()
{
    accesses_.clear();
    footprint_ = {};
    for (Index* index : {&written_, &read_}) {
        index->next.clear();
        index->granule_bits = 0;
    }
}

Hazards::Found Hazards::search(const Access& access)
{
    const Footprint own = Footprint::of(access);
    Found found;
    if (footprint_.written.overlaps(own.written)) {
        search(written_, own.written, access, found);
    }
    if (footprint_.written.overlaps(own.read)) {
        search(written_, own.read, access, found);
    }
    if (footprint_.read.overlaps(own.written)) {
        search(read_, own.written, access, found);
    }
    return found;
}

inline void Hazards::update(Index& index)
{
    while (index.next.size() != accesses_.size()) {
        const Access& access = accesses_[index.next.size()];
        if (access.length > index.longest()) {
            index.granule_bits = std::bit_width(access.length - 1) + 1;
            index.first.assign(size_t{1} << Index::hash_bits, 0);
            index.next.clear();
        } else {
            index.insert(access);
        }
    }
}

inline void Hazards::search(Index& index, Bounds range, const Access& access, Found& found)
{
    const auto compare = [&](const Access& other) {
        if (range.overlaps(Bounds::of(other.*index.side, other.length))) {
            (other == access ? found.itself : found.conflicts) = true;
        }
    };
    if (accesses_.size() > few) {
        update(index);
        const uint64_t earliest = range.start - std::min<uint64_t>(range.start, index.longest());
        const uint64_t first = index.granule_of(earliest);
        const uint64_t last = index.granule_of(range.end - 1);
        if (last - first < accesses_.size()) {
            for (uint64_t step = 0; step <= last - first; ++step) {
                for (uint32_t at = index.first_in(first + step); at != 0; at = index.next[at - 1]) {
                    compare(accesses_[at - 1]);
                }
            }
            return;
        }
    }
    std::ranges::for_each(accesses_, compare);
}

} // namespace ipcx::copy
