// Keys, hashes, settings, containers and messages: what needs no driver.
#include "util/parse.h"
#include "util/ring.h"
#include "gtest/unit/fixture.h"

namespace ipcx::test {
namespace {

using Packed = std::array<uint8_t, packed_key_size>;

PackedRkey sample_key()
{
    std::array<uint8_t, sizeof(PackedRkey)> noise{};
    std::ranges::copy(random_bytes(noise.size(), 1), noise.begin());
    auto key = std::bit_cast<PackedRkey>(noise);
    key.version = key_version;
    key.handle_type = HandleType::vmm;
    key.chunk_count = 2;
    key.token.span = {gib, 4 * mib};
    key.bounds = {gib + 1, 3 * mib};
    return key;
}

Packed packed(const PackedRkey& key)
{
    Packed bytes{};
    write_key(key, bytes.data());
    return bytes;
}

std::optional<FallbackReason> rejection_of(std::span<const uint8_t> bytes)
{
    FallbackReason reason{};
    return read_key(bytes.data(), reason) ? std::nullopt : std::optional(reason);
}

TEST(Keys, TravelAtAnyAlignment)
{
    for (size_t offset = 0; offset < 16; ++offset) {
        Bytes buffer(offset + packed_key_size);
        write_key(sample_key(), &buffer[offset]);
        FallbackReason reason{};
        std::optional<PackedRkey> key = read_key(&buffer[offset], reason);
        ASSERT_TRUE(key);
        EXPECT_EQ(packed(*key), packed(sample_key()));
        EXPECT_EQ(key->token, sample_key().token);
    }
}

TEST(Keys, AShortOneKeepsWhatTheProxyNeeds)
{
    PackedRkey key = sample_key();
    Bytes bytes(short_key_size);
    write_short_key(key, bytes.data());
    FallbackReason reason{};
    const PackedRkey read = read_key(bytes.data(), reason).value_or(PackedRkey{});
    EXPECT_EQ(read.token.span, key.token.span);
    EXPECT_EQ(read.token.newest, unknown_newest);
    EXPECT_EQ(read.bounds, key.token.span);
    EXPECT_EQ(read.exporter, key.exporter);
    EXPECT_EQ(read.memh_id, key.memh_id);
    EXPECT_EQ(read.is_alias != 0, key.is_alias != 0);

    key.token = {.span = {(uint64_t{1} << 56) - gib, 5}};
    write_short_key(key, bytes.data());
    EXPECT_EQ(read_key(bytes.data(), reason).value_or(PackedRkey{}).token, key.token);
}

TEST(Keys, WithAnyByteChangedAreRejected)
{
    const Packed original = packed(sample_key());
    for (size_t index = 0; index < original.size(); ++index) {
        for (unsigned change = 1; change < 256; ++change) {
            Packed bytes = original;
            bytes[index] ^= change;
            if (bytes[0] == short_key_version) {
                continue; // Its owner checks a short key.
            }
            ASSERT_EQ(rejection_of(bytes),
                      index == 0 ? FallbackReason::other_version : FallbackReason::corrupt_key)
                << "byte " << index;
        }
    }
}

TEST(Keys, OfAnotherVersionAreNotReadPastTheirFirstByte)
{
    EXPECT_EQ(rejection_of(Bytes{key_version + 1}), FallbackReason::other_version);
}

TEST(Keys, ThatContradictThemselvesAreRejected)
{
    for (const auto change : std::initializer_list<void (*)(PackedRkey&)>{
             [](PackedRkey& key) { key.handle_type = HandleType{4}; },
             [](PackedRkey& key) { key.handle_type = HandleType::legacy; },
             [](PackedRkey& key) { key.chunk_count = 0; },
             [](PackedRkey& key) { key.chunk_count = max_chunks + 1; },
             [](PackedRkey& key) {
                 key.token.span = key.bounds = {gib, 0};
             },
             [](PackedRkey& key) { key.token.span.length = ~0UL; },
             [](PackedRkey& key) { key.bounds.start = gib - 1; },
             [](PackedRkey& key) { key.bounds.length = 4 * mib; },
             [](PackedRkey& key) { key.bounds.length = ~0UL; },
             [](PackedRkey& key) { (key = {}).reason = FallbackReason{200}; },
             [](PackedRkey& key) { (key = {}).handle.fill('x'); }}) {
        PackedRkey key = sample_key();
        change(key);
        EXPECT_EQ(rejection_of(packed(key)), FallbackReason::corrupt_key);
    }
}

// The reference implementation's vectors, for the lengths that are whole words.
TEST(Hash, IsSipHash24)
{
    constexpr std::array<uint64_t, 4> counting{0x0706050403020100, 0x0f0e0d0c0b0a0908,
                                               0x1716151413121110, 0x1f1e1d1c1b1a1918};
    constexpr std::array<uint64_t, 5> expected{0x726fdb47dd0e0e31, 0x93f5f5799a932462,
                                               0x3f2acc7f57c29bdb, 0xb8ad50c6f649af94,
                                               0x7127512f72f27cce};
    for (size_t words = 0; words < expected.size(); ++words) {
        EXPECT_EQ(keyed_hash({counting[0], counting[1]}, std::span(counting).first(words)),
                  expected[words]);
    }
}

TEST(Parse, Switches)
{
    for (const char* text : {"y", "YES", " on ", "True", "1", "y\n"}) {
        EXPECT_EQ(parse_switch(text), true) << text;
    }
    for (const char* text : {"n", "No", "OFF", "\tfalse", "0"}) {
        EXPECT_EQ(parse_switch(text), false) << text;
    }
    for (const char* text : {"", " ", "2", "yes please", "ye", "o n"}) {
        EXPECT_EQ(parse_switch(text), std::nullopt) << text;
    }
}

TEST(Parse, Sizes)
{
    const std::map<std::string, uint64_t> sizes{{"0", 0},
                                                {"16384", 16384},
                                                {" 7 b ", 7},
                                                {"010", 10},
                                                {"4k", 4 * kib},
                                                {"64 MiB", 64 * mib},
                                                {"2gb", 2 * gib},
                                                {"1.5G", 3 * gib / 2},
                                                {".5Ki", kib / 2},
                                                {"3.M", 3 * mib},
                                                {"1T", 1024 * gib},
                                                {"2.0", 2},
                                                {"9223372036854775807", INT64_MAX}};
    for (const auto& [text, bytes] : sizes) {
        EXPECT_EQ(parse_size(text), bytes) << text;
    }
    for (const char* text : {"", ".", "G", "-1", "1.5", "1,5G", "1.2.3M", "1 2", "1e6", "0x10",
                             "1ib", "1 k b", "1kk", "1P", "8388608T", "18446744073709551616"}) {
        EXPECT_EQ(parse_size(text), std::nullopt) << text;
    }
    EXPECT_EQ(parse_size(std::string(6000, '9')), std::nullopt);
    EXPECT_EQ(parse_size("0." + std::string(6000, '9') + "k"), std::nullopt);
}

TEST(Parse, Durations)
{
    const std::map<std::string, Duration> durations{
        {"0", 0s},        {"2", 2s},    {"2S", 2s},   {"0.1 sec", 100ms}, {" 500 ms", 500ms},
        {"250us", 250us}, {"7ns", 7ns}, {"1m", 1min}, {"1.5min", 90s}};
    for (const auto& [text, duration] : durations) {
        EXPECT_EQ(parse_duration(text), duration) << text;
    }
    for (const char* text : {"", "s", "-1", "2h", "1m30s", "1,5", "nan", "99999999999"}) {
        EXPECT_EQ(parse_duration(text), std::nullopt) << text;
    }
}

TEST(Ring, KeepsOrderAndIndexesAsItGrows)
{
    std::mt19937_64 random(1);
    Ring<uint64_t> ring;
    std::deque<uint64_t> model;
    uint64_t popped = 0;
    for (int step = 0; step < 3000; ++step) {
        if (model.empty() || random() % 5 < 3) {
            model.push_back(ring.push(random()));
        } else {
            ASSERT_EQ(ring.pop(), model.front());
            model.pop_front();
            ++popped;
        }
        ASSERT_EQ(ring.head(), popped);
        ASSERT_EQ(ring.size(), model.size());
        if (!model.empty()) {
            const size_t place = random() % model.size();
            ASSERT_EQ(ring[popped + place], model[place]);
            ASSERT_EQ(ring.back(), model.back());
        }
    }
}

TEST(Ring, AllocatesOnlyToMakeRoom)
{
    Ring<int> ring;
    ring.push(7);
    {
        const FailingAllocation failing(1);
        EXPECT_THROW(ring.make_room(100), std::bad_alloc);
    }
    ring.make_room(100);
    {
        const FailingAllocation failing(1);
        for (int value = 0; value < 100; ++value) {
            ring.push(value);
        }
    }
    EXPECT_FALSE(FailingAllocation::has_fired());
    EXPECT_EQ(ring.front(), 7);
}

TEST(Recent, ForgetsTheOldestAndAddsWhollyOrNotAtAll)
{
    Recent<int, 300> recent;
    for (int value = 0; value < 400; ++value) {
        for (unsigned nth = 1;; ++nth) {
            try {
                const FailingAllocation failing(nth);
                ASSERT_TRUE(recent.add(value));
                break;
            } catch (const std::bad_alloc&) {
                ASSERT_FALSE(recent.contains(value));
            }
        }
    }
    EXPECT_FALSE(recent.contains(99));
    EXPECT_FALSE(recent.add(100));
    EXPECT_EQ(std::distance(recent.begin(), recent.end()), 300);
}

TEST(Log, KeepsForeignTextOnOneLineOfLimitedLength)
{
    IPCX_LOG(warn, "%s", "a\nb\r\x1b[2Jc\x7f\td %s \xc3\xa9");
    EXPECT_EQ(take_messages(), Lines{"a?b??[2Jc??d %s \xc3\xa9"});
    IPCX_LOG(warn, "%s", std::string(mib, 'x').c_str());
    EXPECT_LT(take_messages().at(0).size(), kib);
}

TEST(Fallbacks, WarnOnceOfWhatIsLargeAndCurableUnlessStrict)
{
    run_ranks(1, [](Rank&) {
        Fallbacks usual(false);
        usual.report(FallbackReason::pool_not_exportable, mib - 1);
        usual.report(FallbackReason::managed, gib);
        EXPECT_EQ(take_messages(), Lines());
        usual.report(FallbackReason::pool_not_exportable, mib);
        usual.report(FallbackReason::pool_not_exportable, mib);
        const Lines warnings = take_messages();
        EXPECT_EQ(warnings.size(), 1);
        EXPECT_TRUE(one_mentions(warnings, {"not IPC-enabled", "handleTypes"}));
        EXPECT_EQ(counted(Counter::fallbacks_pool_not_exportable), 3);

        Fallbacks strict(true);
        strict.report(FallbackReason::managed, 1);
        strict.report(FallbackReason::managed, 1);
        EXPECT_EQ(take_messages(log::Level::error).size(), 2);
    });
}

} // namespace
} // namespace ipcx::test
