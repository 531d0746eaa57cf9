// The mapping cache under seeded random use, against a model.
#include "gtest/unit/fixture.h"

namespace ipcx::test {
namespace {

constexpr uint64_t max_regions = 4;
constexpr uint64_t max_bytes = 6 * chunk_size;

// Imports take a hundred times as long on a GPU.
uint64_t seed_count()
{
    return on_simcuda() ? 3 : 1;
}

memory::Settings small_limits()
{
    memory::Settings settings = patient_settings();
    settings.max_regions = max_regions;
    settings.max_bytes = max_bytes;
    return settings;
}

// Which allocations ought to be mapped. A key's digest names its memory.
class CacheModel {
public:
    // Returns whether it is a hit.
    bool unpack(const Key& key)
    {
        auto entry = find(key);
        const bool hit = entry != entries_.end();
        if (!hit) {
            hear_of_reuse(key);
            entry = entries_.insert(entries_.end(), {key.grant.digest, key.grant.span});
        }
        ++entry->leases;
        if (!hit) {
            evict();
        }
        return hit;
    }

    void release(const Key& key)
    {
        if (const auto entry = find(key); entry != entries_.end() && --entry->leases == 0) {
            entries_.splice(entries_.end(), entries_, entry);
            evict();
        }
    }

    void hear_of_reuse(const Key& key)
    {
        std::erase_if(entries_,
                      [&](const Entry& stale) { return stale.span.overlaps(key.grant.span); });
    }

    void hear_of_free(const Key& key)
    {
        if (has(key)) {
            entries_.erase(find(key));
        }
    }

    bool has(const Key& key) { return find(key) != entries_.end(); }
    uint64_t regions() const { return entries_.size(); }

    uint64_t bytes() const
    {
        uint64_t sum = 0;
        for (const Entry& entry : entries_) {
            sum += entry.span.length;
        }
        return sum;
    }

private:
    struct Entry {
        uint64_t digest;
        Span span;
        size_t leases = 0;
    };

    std::list<Entry>::iterator find(const Key& key)
    {
        return std::ranges::find(entries_, key.grant.digest, &Entry::digest);
    }

    void evict()
    {
        for (auto entry = entries_.begin();
             entry != entries_.end() && (regions() > max_regions || bytes() > max_bytes);) {
            entry = entry->leases == 0 ? entries_.erase(entry) : std::next(entry);
        }
    }

    std::list<Entry> entries_; // Least recently released first.
};

class WholeAllocations {
public:
    WholeAllocations(const Owner& owner, uint64_t seed)
        : owner_(owner), dice_(seed), outdated_(owner.allocate({Kind::vmm, 2}))
    {
        owner.replace_chunk(outdated_.grant.span.start, Hooks::on);
    }

    ~WholeAllocations()
    {
        owner_.free(outdated_);
        for (const Key& key : allocated_) {
            owner_.free(key);
        }
    }

    void step()
    {
        const size_t roll = dice_.below(10);
        if (allocated_.size() < 8) {
            allocate();
        } else if (roll == 0) {
            free();
        } else if (held_.size() > dice_.below(6)) {
            model_.release(dice_.take_from(held_).key);
        } else {
            unpack(allocated_[dice_.below(allocated_.size())]);
        }

        ASSERT_TRUE(mapped_regions_become(model_.regions()));
        ASSERT_TRUE(eventually([&] { return counted(Counter::mapped_bytes) == model_.bytes(); }));
        for (const Held& held : held_) {
            ASSERT_EQ(held.lease->check(held.key.bounds),
                      model_.has(held.key) ? Status::ok : Status::freed);
            if (is_allocated(held.key)) {
                ASSERT_TRUE(shows_owners_bytes(held.lease, owner_));
            }
        }
    }

private:
    struct Held {
        Key key;
        LeaseHandle lease;
    };

    bool is_allocated(const Key& key) const
    {
        return std::ranges::count(allocated_, key.registration, &Key::registration) != 0;
    }

    void allocate()
    {
        Shape shape = each_kind[dice_.below(each_kind.size())];
        shape.in_common_pool = true;
        shape.chunks = shape.kind == Kind::vmm ? 1 + dice_.below(3) : 1;
        shape.size = shape.kind == Kind::pool ? (1 + dice_.below(4)) * chunk_size / 4 : chunk_size;
        allocated_.push_back(owner_.allocate(shape));
        // Packing shows the owner what it has freed unseen; chunks are only looked at on request.
        if (shape.kind != Kind::vmm) {
            model_.hear_of_reuse(allocated_.back());
        }
    }

    void free()
    {
        const Key key = dice_.take_from(allocated_);
        // A range that is freed unseen goes piece by piece, which the other test covers.
        const Hooks hooks = key.item_count == 1 && dice_.below(2) == 0 ? Hooks::off : Hooks::on;
        // A round trip, so that the owner has every watch. It would answer a late one as freed.
        instance_.unpack(outdated_);
        owner_.free(key, hooks);
        if (hooks == Hooks::on) {
            model_.hear_of_free(key);
        }
    }

    void unpack(const Key& key)
    {
        const uint64_t hits = counted(Counter::cache_hits);
        LeaseHandle lease = instance_.unpack(key);
        ASSERT_TRUE(lease);
        held_.push_back({key, std::move(lease)});
        EXPECT_EQ(counted(Counter::cache_hits) - hits, model_.unpack(key) ? 1 : 0);
    }

    const Owner& owner_;
    Dice dice_;
    const Key outdated_;
    CacheModel model_;
    Instance instance_{small_limits()};
    std::vector<Key> allocated_;
    std::vector<Held> held_;
};

// Overlapping keys for one range, whose chunks are replaced under them.
class PartsOfARange {
public:
    PartsOfARange(const Owner& owner, uint64_t seed)
        : owner_(owner), dice_(seed), whole_(owner.allocate({Kind::vmm, chunk_count}))
    {
    }

    ~PartsOfARange() { owner_.free(whole_); }

    void step()
    {
        if (dice_.below(5) == 0) {
            replace(dice_.below(chunk_count));
        } else if (held_.size() > dice_.below(6)) {
            dice_.take_from(held_);
        } else {
            unpack();
        }

        for (const Held& held : held_) {
            for (const auto& [chunk, fate] : held.chunks) {
                const uint64_t address = address_of(chunk);
                if (fate == Fate::kept) {
                    ASSERT_EQ(stamp_through(*held.lease, address), owner_.stamp_at(address));
                } else if (fate == Fate::reported) {
                    ASSERT_TRUE(eventually([&] {
                        return held.lease->check({address, 1}) == Status::freed;
                    }));
                }
            }
        }
        ASSERT_TRUE(eventually([&] {
            return counted(Counter::mapped_regions) <= std::max(max_regions, held_.size());
        }));
    }

private:
    static constexpr size_t chunk_count = 8;

    enum class Fate { kept, reported, replaced_unseen };

    struct Held {
        LeaseHandle lease;
        std::map<size_t, Fate> chunks;
    };

    uint64_t address_of(size_t chunk) const { return whole_.bounds.start + chunk * chunk_size; }

    void replace(size_t chunk)
    {
        const Hooks hooks = dice_.below(2) == 0 ? Hooks::off : Hooks::on;
        owner_.replace_chunk(address_of(chunk), hooks);
        for (Held& held : held_) {
            if (held.chunks.contains(chunk) && held.chunks[chunk] == Fate::kept) {
                held.chunks[chunk] = hooks == Hooks::on ? Fate::reported : Fate::replaced_unseen;
            }
        }
    }

    void unpack()
    {
        const size_t first = dice_.below(chunk_count);
        const size_t last = first + dice_.below(std::min<size_t>(4, chunk_count - first));
        const uint64_t end = address_of(last) + sizeof(uint64_t) + dice_.below(mib);
        Held held{instance_.unpack(owner_.key_for({address_of(first), end - address_of(first)})),
                  {}};
        ASSERT_TRUE(held.lease);
        for (size_t chunk = first; chunk <= last; ++chunk) {
            held.chunks[chunk] = Fate::kept;
        }
        held_.push_back(std::move(held));
    }

    const Owner& owner_;
    Dice dice_;
    const Key whole_;
    Instance instance_{small_limits()};
    std::vector<Held> held_;
};

template <typename Game>
void play(const Owner& owner)
{
    for (uint64_t seed = 1; seed <= seed_count(); ++seed) {
        const size_t descriptors = open_descriptors();
        const auto before = on_simcuda() ? held_resources() : simcuda::Resources();
        {
            Game game(owner, seed);
            for (int step = 0; step < 400 && !testing::Test::HasFailure(); ++step) {
                SCOPED_TRACE("seed " + std::to_string(seed) + ", step " + std::to_string(step));
                game.step();
            }
        }
        EXPECT_EQ(counted(Counter::mapped_bytes), 0);
        // A real driver keeps descriptors of its own after its first import.
        if (on_simcuda()) {
            EXPECT_EQ(held_resources(), before);
            EXPECT_EQ(open_descriptors(), descriptors);
        }
    }
    EXPECT_GT(counted(Counter::evicted_regions), 0);
    EXPECT_GT(counted(Counter::cache_hits), 0);
}

TEST(Cache, EvictsTheLeastRecentlyUsedAndNothingInUse)
{
    with_owner(play<WholeAllocations>);
}

TEST(Cache, GivesEachKeyTheChunksThatItWasMadeFor)
{
    with_owner(play<PartsOfARange>);
}

TEST(Cache, FailsAnOldKeyAndKeepsTheMemoryThatTookItsPlace)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        for (Shape shape : each_kind) {
            SCOPED_TRACE(shape);
            shape.in_common_pool = true;
            Instance instance;
            const Key old = owner.allocate(shape);
            owner.free(old);
            const Key key = owner.allocate(shape);
            ASSERT_EQ(key.bounds, old.bounds);
            const LeaseHandle lease = instance.unpack(key);
            const LeaseHandle stale = instance.unpack(old);
            ASSERT_TRUE(stale);
            EXPECT_EQ(stale->check(old.bounds), Status::freed);
            EXPECT_TRUE(shows_owners_bytes(lease, owner));
        }
    });
}

TEST(Cache, ClosesNothingUnderACopyOrALentPointer)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        owner.restart("", 20ms); // Its frees wait for the close.
        const auto stays_mapped = [] {
            return !eventually([] { return counted(Counter::mapped_regions) == 0; }, 50ms);
        };
        for (const Shape& shape : each_kind) {
            SCOPED_TRACE(shape);
            Instance instance;
            Key key = owner.allocate(shape);
            LeaseHandle lease = instance.unpack(key);
            const bool phase = lease->region().pin();
            owner.free(key);
            EXPECT_TRUE(stays_mapped());
            lease->region().unpin(phase);
            EXPECT_TRUE(mapped_regions_become(0));

            key = owner.allocate(shape);
            lease = instance.unpack(key);
            lease->lend_pointer(key.bounds.start, primary_of(0));
            owner.free(key);
            EXPECT_TRUE(stays_mapped());
            lease.reset();
            EXPECT_TRUE(mapped_regions_become(0));
        }
    });
}

TEST(Cache, ClosesAFreedChunkThoughItsRegionIsNeverWithoutACopy)
{
    with_owner([](const Owner& owner) {
        Instance instance;
        owner.restart("", 20ms); // Its frees wait for the close.
        const Key key = owner.allocate({Kind::vmm, 3});
        const LeaseHandle lease = instance.unpack(key);
        memory::Region& region = lease->region();
        bool phase = region.pin();
        owner.replace_chunk(key.bounds.start);
        EXPECT_TRUE(eventually([&] {
            region.unpin(std::exchange(phase, region.pin()));
            return counted(Counter::mapped_bytes) == 2 * chunk_size;
        }));
        region.unpin(phase);
    });
}

TEST(Cache, ClosesADeadLegacyMappingAtNoFreeInAnotherContext)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner(with_devices(2), [](const Owner& owner) {
        memory::Settings settings = patient_settings();
        settings.reclaim_threshold = memory::unlimited;
        Instance instance(settings);
        const Key key = owner.allocate({});
        const LeaseHandle lease = instance.unpack(key, 0);
        owner.free(key);
        EXPECT_TRUE(eventually([&] { return lease->check(key.bounds) == Status::freed; }));
        const auto is_closed_by_a_free_on = [&](int device) {
            const PrimaryContext context(device);
            const LegacyBuffer own(kib);
            instance.sharing.after_free(cuda::allocation_at(own.address()));
            return counted(Counter::mapped_regions) == 0;
        };
        EXPECT_FALSE(eventually([&] { return is_closed_by_a_free_on(1); }, 50ms));
        EXPECT_TRUE(eventually([&] { return is_closed_by_a_free_on(0); }));
    });
}

} // namespace
} // namespace ipcx::test
