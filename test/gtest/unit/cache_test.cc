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

DispatcherSettings small_limits()
{
    DispatcherSettings settings = patient_settings();
    settings.cache.max_regions = max_regions;
    settings.cache.max_bytes = max_bytes;
    return settings;
}

// Which allocations ought to be mapped. A key's digest names its memory.
class CacheModel {
public:
    // Returns whether it is a hit.
    bool unpack(const PackedRkey& key)
    {
        auto entry = find(key);
        const bool hit = entry != entries_.end();
        if (!hit) {
            hear_of_reuse(key);
            entry = entries_.insert(entries_.end(), {key.token.digest, key.token.span});
        }
        ++entry->rkeys;
        if (!hit) {
            evict();
        }
        return hit;
    }

    void release(const PackedRkey& key)
    {
        if (const auto entry = find(key); entry != entries_.end() && --entry->rkeys == 0) {
            entries_.splice(entries_.end(), entries_, entry);
            evict();
        }
    }

    void hear_of_reuse(const PackedRkey& key)
    {
        std::erase_if(entries_,
                      [&](const Entry& stale) { return stale.span.overlaps(key.token.span); });
    }

    void hear_of_free(const PackedRkey& key)
    {
        if (has(key)) {
            entries_.erase(find(key));
        }
    }

    bool has(const PackedRkey& key) { return find(key) != entries_.end(); }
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
        size_t rkeys = 0;
    };

    std::list<Entry>::iterator find(const PackedRkey& key)
    {
        return std::ranges::find(entries_, key.token.digest, &Entry::digest);
    }

    void evict()
    {
        for (auto entry = entries_.begin();
             entry != entries_.end() && (regions() > max_regions || bytes() > max_bytes);) {
            entry = entry->rkeys == 0 ? entries_.erase(entry) : std::next(entry);
        }
    }

    std::list<Entry> entries_; // Least recently released first.
};

class WholeAllocations {
public:
    WholeAllocations(const Owner& owner, uint64_t seed)
        : owner_(owner), dice_(seed), outdated_(owner.allocate({HandleType::vmm, 2}))
    {
        owner.replace_chunk(outdated_.token.span.start, Hooks::on);
    }

    ~WholeAllocations()
    {
        owner_.free(outdated_);
        for (const PackedRkey& key : allocated_) {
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
            ASSERT_EQ(held.rkey->check(held.key.bounds),
                      model_.has(held.key) ? Status::ok : Status::freed);
            if (is_allocated(held.key)) {
                ASSERT_TRUE(shows_owners_bytes(held.rkey, owner_));
            }
        }
    }

private:
    struct Held {
        PackedRkey key;
        RkeyHandle rkey;
    };

    bool is_allocated(const PackedRkey& key) const
    {
        return std::ranges::count(allocated_, key.memh_id, &PackedRkey::memh_id) != 0;
    }

    void allocate()
    {
        Shape shape = each_kind[dice_.below(each_kind.size())];
        shape.in_common_pool = true;
        shape.chunks = shape.kind == HandleType::vmm ? 1 + dice_.below(3) : 1;
        shape.size =
            shape.kind == HandleType::pool ? (1 + dice_.below(4)) * chunk_size / 4 : chunk_size;
        allocated_.push_back(owner_.allocate(shape));
        // Packing shows the owner what it has freed unseen; chunks are only looked at on request.
        if (shape.kind != HandleType::vmm) {
            model_.hear_of_reuse(allocated_.back());
        }
    }

    void free()
    {
        const PackedRkey key = dice_.take_from(allocated_);
        // A range that is freed unseen goes piece by piece, which the other test covers.
        const Hooks hooks = key.chunk_count == 1 && dice_.below(2) == 0 ? Hooks::off : Hooks::on;
        // A round trip, so that the owner has every watch. It would answer a late one as freed.
        instance_.unpack(outdated_);
        owner_.free(key, hooks);
        if (hooks == Hooks::on) {
            model_.hear_of_free(key);
        }
    }

    void unpack(const PackedRkey& key)
    {
        const uint64_t hits = counted(Counter::cache_hits);
        RkeyHandle rkey = instance_.unpack(key);
        ASSERT_TRUE(rkey);
        held_.push_back({key, std::move(rkey)});
        EXPECT_EQ(counted(Counter::cache_hits) - hits, model_.unpack(key) ? 1 : 0);
    }

    const Owner& owner_;
    Dice dice_;
    const PackedRkey outdated_;
    CacheModel model_;
    Instance instance_{small_limits()};
    std::vector<PackedRkey> allocated_;
    std::vector<Held> held_;
};

// Overlapping keys for one range, whose chunks are replaced under them.
class PartsOfARange {
public:
    PartsOfARange(const Owner& owner, uint64_t seed)
        : owner_(owner), dice_(seed), whole_(owner.allocate({HandleType::vmm, chunk_count}))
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
                    ASSERT_EQ(stamp_through(*held.rkey, address), owner_.stamp_at(address));
                } else if (fate == Fate::reported) {
                    ASSERT_TRUE(eventually([&] {
                        return held.rkey->check({address, 1}) == Status::freed;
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
        RkeyHandle rkey;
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
        ASSERT_TRUE(held.rkey);
        for (size_t chunk = first; chunk <= last; ++chunk) {
            held.chunks[chunk] = Fate::kept;
        }
        held_.push_back(std::move(held));
    }

    const Owner& owner_;
    Dice dice_;
    const PackedRkey whole_;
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
            const PackedRkey old = owner.allocate(shape);
            owner.free(old);
            const PackedRkey key = owner.allocate(shape);
            ASSERT_EQ(key.bounds, old.bounds);
            const RkeyHandle rkey = instance.unpack(key);
            const RkeyHandle stale = instance.unpack(old);
            ASSERT_TRUE(stale);
            EXPECT_EQ(stale->check(old.bounds), Status::freed);
            EXPECT_TRUE(shows_owners_bytes(rkey, owner));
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
            PackedRkey key = owner.allocate(shape);
            RkeyHandle rkey = instance.unpack(key);
            const bool phase = rkey->region().begin_copy();
            owner.free(key);
            EXPECT_TRUE(stays_mapped());
            rkey->region().end_copy(phase);
            EXPECT_TRUE(mapped_regions_become(0));

            key = owner.allocate(shape);
            rkey = instance.unpack(key);
            rkey->lend_pointer({key.bounds.start, 1}, primary_of(0));
            owner.free(key);
            EXPECT_TRUE(stays_mapped());
            rkey.reset();
            EXPECT_TRUE(mapped_regions_become(0));
        }
    });
}

TEST(Cache, ClosesAFreedChunkThoughItsRegionIsNeverWithoutACopy)
{
    with_owner([](const Owner& owner) {
        Instance instance;
        owner.restart("", 20ms); // Its frees wait for the close.
        const PackedRkey key = owner.allocate({HandleType::vmm, 3});
        const RkeyHandle rkey = instance.unpack(key);
        importer::Region& region = rkey->region();
        bool phase = region.begin_copy();
        owner.replace_chunk(key.bounds.start);
        EXPECT_TRUE(eventually([&] {
            region.end_copy(std::exchange(phase, region.begin_copy()));
            return counted(Counter::mapped_bytes) == 2 * chunk_size;
        }));
        region.end_copy(phase);
    });
}

TEST(Cache, ClosesADeadLegacyMappingAtNoFreeInAnotherContext)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner(with_devices(2), [](const Owner& owner) {
        DispatcherSettings settings = patient_settings();
        settings.cache.reclaim_threshold = importer::unlimited;
        Instance instance(settings);
        const PackedRkey key = owner.allocate({});
        const RkeyHandle rkey = instance.unpack(key, 0);
        owner.free(key);
        EXPECT_TRUE(eventually([&] { return rkey->check(key.bounds) == Status::freed; }));
        const auto is_closed_by_a_free_on = [&](int device) {
            const PrimaryContext context(device);
            const LegacyBuffer own(kib);
            instance.dispatcher.after_free(cuda::allocation_at(own.address()));
            return counted(Counter::mapped_regions) == 0;
        };
        EXPECT_FALSE(eventually([&] { return is_closed_by_a_free_on(1); }, 50ms));
        EXPECT_TRUE(eventually([&] { return is_closed_by_a_free_on(0); }));
    });
}

} // namespace
} // namespace ipcx::test
