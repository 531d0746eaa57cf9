// Finds the copies whose order matters. Two copies conflict if one writes what the other reads or
// writes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ipcx::copy {

// The bytes that a copy touches. The addresses of each process are shifted into a range of their
// own, so that equal addresses in two processes do not conflict.
struct Access {
    uint64_t to = 0;
    uint64_t from = 0;
    uint32_t length = 0;

    bool operator==(const Access&) const = default;
};

// The smallest address range that contains all the ranges that were included in it.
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

// The bounds of what some copies write and read, for ruling out a conflict quickly.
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

// A set of copies that can tell whether another copy conflicts with any of them. Identical copies
// do not conflict, because their order makes no difference. Checking a copy that lies outside the
// set's Footprint, as each does in a series at ascending addresses, costs a few comparisons.
// Checking any other copy costs a look-up in a hash table, which is built when it is first needed.
class Hazards {
public:
    // Allocates enough that no member allocates while the set has at most `accesses` copies.
    void reserve(size_t accesses);
    void clear();

    [[nodiscard]] bool empty() const { return accesses_.empty(); }
    [[nodiscard]] const Footprint& footprint() const { return footprint_; }

    [[nodiscard]] bool conflicts(const Access& access)
    {
        return footprint_.may_conflict(Footprint::of(access)) && search(access).conflicts;
    }

    // Adds `access`, and returns whether it conflicts with a copy that was already in the set.
    bool add(const Access& access);

private:
    struct Found {
        bool conflicts = false;
        bool itself = false; // True if the set has an identical access.
    };

    // A hash table that finds accesses by the address at which their destination, or their source,
    // starts. The table divides addresses into granules that are twice as long as `longest()`,
    // which no access in it exceeds. So all accesses that overlap a range of that length start in
    // one of two granules.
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

        uint64_t Access::*side; // The address that the table is keyed by.
        // `first` has the head of a chain for each hash value, and `next` has the successor of each
        // access. Both hold positions in `accesses_` that count from 1, and 0 ends a chain.
        std::vector<uint32_t> first{};
        std::vector<uint32_t> next{};
        unsigned granule_bits = 0; // Zero until the table is built.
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
        // The usual case here is scattered buffers that all go in one direction. No search is
        // needed if no other write starts close to this access.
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
