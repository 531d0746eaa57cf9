// Finds the copies whose order matters: one writes what the other reads or writes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ipcx::copy {

// The bytes that a copy touches. Each process's addresses lie in a range of their own.
struct Access {
    uint64_t to = 0;
    uint64_t from = 0;
    uint32_t length = 0;

    bool operator==(const Access&) const = default;
};

// The least range around some others.
struct Bounds {
    uint64_t start = UINT64_MAX;
    uint64_t end = 0;

    static Bounds of(uint64_t start, uint64_t length) { return {start, start + length}; }
    [[nodiscard]] bool overlaps(Bounds other) const
    {
        return start < other.end && other.start < end;
    }
    void include(Bounds other) { *this = {std::min(start, other.start), std::max(end, other.end)}; }
};

struct Footprint {
    Bounds written;
    Bounds read;

    static Footprint of(const Access& access)
    {
        return {Bounds::of(access.to, access.length), Bounds::of(access.from, access.length)};
    }
    [[nodiscard]] bool may_conflict(const Footprint& other) const
    {
        return written.overlaps(other.written) || written.overlaps(other.read) ||
               read.overlaps(other.written);
    }
};

// A set of copies. Identical ones commute, so they do not conflict. Ascending addresses cost a few
// comparisons; others a look-up in a hash table that is built when it is first needed.
class Hazards {
public:
    // After this, nothing allocates until the set is larger.
    void reserve(size_t accesses);
    void clear();

    [[nodiscard]] bool empty() const { return accesses_.empty(); }
    [[nodiscard]] const Footprint& footprint() const { return footprint_; }

    [[nodiscard]] bool conflicts(const Access& access)
    {
        return footprint_.may_conflict(Footprint::of(access)) && search(access).conflicts;
    }

    // Returns whether it conflicts with one that was there.
    bool add(const Access& access);

private:
    struct Found {
        bool conflicts = false;
        bool itself = false;
    };

    // The accesses by the granule in which one of their sides starts. A granule is twice as long as
    // the longest, so those that overlap another as long start in one of two.
    struct Index {
        static constexpr unsigned hash_bits = 13;

        uint32_t& first_in(uint64_t granule)
        {
            return first[granule * 0x9e3779b97f4a7c15 >> (64 - hash_bits)];
        }
        [[nodiscard]] uint64_t granule_of(uint64_t address) const
        {
            return address >> granule_bits;
        }
        [[nodiscard]] uint64_t longest() const { return uint64_t{1} << granule_bits >> 1; }
        void insert(const Access& access)
        {
            uint32_t& chain = first_in(granule_of(access.*side));
            next.push_back(chain);
            chain = static_cast<uint32_t>(next.size());
        }

        uint64_t Access::*side;
        std::vector<uint32_t> first{}; // By hash. These two count accesses from 1.
        std::vector<uint32_t> next{};
        unsigned granule_bits = 0; // Zero until it is built.
    };

    Found search(const Access& access);
    void update(Index& index);
    void search(Index& index, Bounds range, const Access& access, Found& found);

    std::vector<Access> accesses_;
    Footprint footprint_;
    Index written_{&Access::to};
    Index read_{&Access::from};
};

inline bool Hazards::add(const Access& access)
{
    const Footprint own = Footprint::of(access);
    Found found;
    if (footprint_.may_conflict(own)) {
        // Scattered blocks of one direction, nearly always: no other write starts close by.
        const uint64_t longest = written_.longest();
        const bool is_apart =
            access.length <= longest && written_.next.size() == accesses_.size() &&
            !footprint_.read.overlaps(own.written) && !footprint_.written.overlaps(own.read) &&
            (written_.first_in(written_.granule_of(access.to - longest)) |
             written_.first_in(written_.granule_of(access.to + longest))) == 0;
        found = is_apart ? found : search(access);
    }
    if (!found.itself) {
        if (access.length <= written_.longest() && written_.next.size() == accesses_.size()) {
            written_.insert(access);
        }
        Access& added = accesses_.emplace_back();
        added.to = access.to;
        added.from = access.from;
        added.length = access.length;
        footprint_.written.include(own.written);
        footprint_.read.include(own.read);
    }
    return found.conflicts;
}

} // namespace ipcx::copy
