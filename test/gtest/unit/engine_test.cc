// The kernel's copy logic on the CPU, and the choice between the kernel and the copy engines.
#include "copy/engine_selector.h"
#include "copy/kernel/copy_share.h"
#include "gtest/unit/fixture.h"

#include <cstring>

namespace ipcx::test {
namespace {

namespace kernel = copy::kernel;

// Allows exactly what a GPU would at the edges of two allocations.
class StrictMemory {
public:
    StrictMemory(const kernel::CopyEntry& copy, const Bytes& source)
        : copy_(copy), source_(source), target_(copy.length)
    {
    }

    uint8_t load_byte(uint64_t address) { return load<uint8_t>(address); }
    kernel::Word load_word(uint64_t address) { return load<kernel::Word>(address); }
    void store_byte(uint64_t address, uint8_t value) { store(address, value); }
    void store_word(uint64_t address, kernel::Word value) { store(address, value); }

    bool copied_each_byte_once() const
    {
        return !faulted_ && stored_ == copy_.length &&
               std::ranges::equal(target_, std::span(source_).first(copy_.length));
    }

private:
    bool allows(uint64_t start, uint64_t address, size_t size)
    {
        faulted_ =
            faulted_ || address % size != 0 || !Span{start, copy_.length}.contains({address, size});
        return !faulted_;
    }

    template <typename Value>
    Value load(uint64_t address)
    {
        Value value{};
        if (allows(copy_.from, address, sizeof(value))) {
            std::memcpy(&value, &source_[address - copy_.from], sizeof(value));
        }
        return value;
    }

    template <typename Value>
    void store(uint64_t address, Value value)
    {
        if (allows(copy_.to, address, sizeof(value))) {
            std::memcpy(&target_[address - copy_.to], &value, sizeof(value));
            stored_ += sizeof(value);
        }
    }

    kernel::CopyEntry copy_;
    const Bytes& source_;
    Bytes target_;
    size_t stored_ = 0;
    bool faulted_ = false;
};

template <typename BlockShape>
void expect_right_at_each_alignment(uint32_t length, uint32_t step = 1)
{
    const Bytes source = random_bytes(length, length);
    for (uint32_t pair = 0; pair < kernel::word_bytes * kernel::word_bytes; pair += step) {
        const kernel::CopyEntry copy{gib + pair / kernel::word_bytes,
                                     2 * gib + pair % kernel::word_bytes, length, 5};
        StrictMemory memory(copy, source);
        for (uint32_t block = 0; block < BlockShape::blocks_for(length); ++block) {
            for (uint32_t thread = 0; thread < BlockShape::threads; ++thread) {
                kernel::copy_share<BlockShape>(memory, copy, copy.first_block + block, thread);
            }
        }
        ASSERT_TRUE(memory.copied_each_byte_once())
            << length << " bytes from " << copy.from % gib << " to " << copy.to % gib;
    }
}

TEST(KernelLogic, CopiesShortLengthsAtEachAlignment)
{
    // The longest edges, and two words between them.
    for (uint32_t length = 1; length <= 5 * kernel::word_bytes; ++length) {
        expect_right_at_each_alignment<kernel::Wide>(length);
        expect_right_at_each_alignment<kernel::Narrow>(length, 7);
    }
}

template <typename BlockShape>
void expect_right_around_the_end_of_a_block()
{
    const uint32_t block = BlockShape::threads * BlockShape::words_per_thread * kernel::word_bytes;
    for (const uint32_t blocks : {1, 2}) {
        for (const int more : {-1, 0, 1, 16, 47}) {
            expect_right_at_each_alignment<BlockShape>(blocks * block + more, 7);
        }
    }
}

TEST(KernelLogic, CopiesLengthsAroundTheEndOfABlock)
{
    expect_right_around_the_end_of_a_block<kernel::Wide>();
    expect_right_around_the_end_of_a_block<kernel::Narrow>();
}

TEST(KernelLogic, FindsTheCopyOfEachBlock)
{
    Dice dice(1);
    for (uint32_t count = 1; count <= kernel::long_capacity; ++count) {
        std::vector<kernel::CopyEntry> copies;
        std::vector<uint32_t> copy_of_block;
        for (uint32_t index = 0; index < count; ++index) {
            copies.push_back({0, 0, 0, static_cast<uint32_t>(copy_of_block.size())});
            copy_of_block.insert(copy_of_block.end(), dice.below(8) == 0 ? 3 : 1, index);
        }
        for (uint32_t block = 0; block < copy_of_block.size(); ++block) {
            ASSERT_EQ(kernel::find_copy(copies.data(), count, block), copy_of_block[block]);
        }
    }
}

TEST(KernelLogic, InterleavingTakesEachShareOnce)
{
    for (const uint32_t blocks : {1, 2, 3, 8192, 8193}) {
        std::vector<int> takers(blocks);
        for (uint32_t block = 0; block < blocks; ++block) {
            ++takers.at(kernel::interleave_halves(block, blocks));
        }
        EXPECT_EQ(takers, std::vector(blocks, 1));
    }
}

struct CancelMemory {
    uint64_t load_cancel_word(uint64_t /*address*/) const { return std::bit_cast<uint64_t>(words); }
    uint64_t swap_cancel_word_if(uint64_t address, uint64_t expected, uint64_t value)
    {
        const uint64_t found = load_cancel_word(address);
        words = std::bit_cast<decltype(words)>(found == expected ? value : found);
        return found;
    }

    bool starts(uint32_t seq)
    {
        kernel::BatchHeader header{};
        header.seq = seq;
        return kernel::may_start(*this, header, blocks);
    }
    void cancel(uint32_t seq) { words[1] = seq; }

    std::array<uint32_t, 2> words; // As in kernel::CancelWord.
    uint32_t blocks;
};

TEST(KernelLogic, StartsAllOfABatchOrNoneAlsoWhereNumbersWrap)
{
    for (const uint32_t last : {0U, 0x7ffffffeU, 0xfffffffdU, 0xfffffffeU}) {
        for (const uint32_t blocks : {1, 10'000}) {
            CancelMemory word{{last, last}, blocks};
            EXPECT_TRUE(word.starts(last + 1));
            word.cancel(last + 3);
            EXPECT_TRUE(word.starts(last + 1)) << "a later block of the batch that has begun";
            EXPECT_FALSE(word.starts(last + 2));
            EXPECT_FALSE(word.starts(last + 3));
            EXPECT_TRUE(word.starts(last + 4));
        }
    }
}

// Sends batches one after the other on a made-up GPU, as the scheduler would.
class Sender {
public:
    explicit Sender(copy::EngineSelector selector) : selector_(selector) {}

    // Returns the share that the selector gave to the kernel.
    double send(int batches, copy::BatchSize size, Duration kernel_takes,
                Duration copy_engine_takes)
    {
        int by_kernel = 0;
        for (int batch = 0; batch < batches; ++batch) {
            if (selector_.prefers_kernel(size, 0, now_)) {
                ++by_kernel;
                const Duration timeout = selector_.timeout(size);
                now_ += std::min(kernel_takes, timeout);
                if (kernel_takes <= timeout) {
                    selector_.kernel_took(size, exactly(kernel_takes), now_);
                    continue;
                }
                selector_.kernel_was_withdrawn(timeout, now_);
            }
            now_ += copy_engine_takes;
            selector_.copy_engine_took(size, exactly(copy_engine_takes));
        }
        return static_cast<double>(by_kernel) / batches;
    }

private:
    static copy::Timing exactly(Duration taken) { return {seconds(taken), seconds(taken)}; }

    copy::EngineSelector selector_;
    Time now_ = Time() + 1h;
};

constexpr double h100_copy_rate = 1.5e12;
constexpr copy::BatchSize lone{1, 4 * kib};

TEST(EngineSelector, LeavesASharedOrBusyGpuToTheCopyEnginesAndComesBack)
{
    for (const Duration delayed : {152us, 2000us}) {
        Sender sender(copy::EngineSelector::within_gpu(h100_copy_rate));
        EXPECT_EQ(sender.send(1000, lone, 9us, 12us), 1);
        EXPECT_LT(sender.send(10'000, lone, delayed, 12us), 0.01);
        sender.send(30'000, lone, 9us, 12us);
        EXPECT_EQ(sender.send(1000, lone, 9us, 12us), 1);
    }
}

TEST(EngineSelector, TriesTheKernelSoonAfterADelayThatFollowsAQuietSpell)
{
    copy::EngineSelector selector = copy::EngineSelector::within_gpu(h100_copy_rate);
    const auto detour_after_delay = [&](Time now) {
        selector.kernel_was_withdrawn(1ms, now);
        int batches = 0;
        while (!selector.prefers_kernel(lone, 0, now)) {
            ++batches;
        }
        return batches;
    };
    const Time now = Time() + 1h;
    const int first = detour_after_delay(now);
    EXPECT_GT(detour_after_delay(now), first);
    EXPECT_EQ(detour_after_delay(now + 1s), first);
}

TEST(EngineSelector, KeepsTheKernelForBatchesThatAreWorthATimeSlice)
{
    Sender sender(copy::EngineSelector::within_gpu(h100_copy_rate));
    EXPECT_EQ(sender.send(1000, {128, 512 * kib}, 152us, 750us), 1);
}

TEST(EngineSelector, GoesBackToTheKernelWhenManyProcessesCrowdTheCopyEngines)
{
    Sender sender(copy::EngineSelector::within_gpu(h100_copy_rate));
    sender.send(100, {1, 4 * mib}, 1100us, 2000us);
    EXPECT_EQ(sender.send(100, {1, 4 * mib}, 1100us, 2000us), 1);
}

TEST(EngineSelector, CountsOnPeersThatShareTheLinkToTheHost)
{
    const Time now = Time() + 1h;
    constexpr copy::BatchSize large{1, 4 * mib};
    copy::EngineSelector selector = copy::EngineSelector::within_gpu(h100_copy_rate);
    selector.note_peers(0b1, now);
    selector.kernel_was_withdrawn(450us, now);
    EXPECT_FALSE(selector.prefers_kernel(large, 0, now));
    selector.note_peers(0b10, now);
    EXPECT_TRUE(selector.prefers_kernel(large, 0, now));
    EXPECT_FALSE(selector.prefers_kernel(lone, 0, now));

    selector.note_peers((1 << 23) - 1, now);
    EXPECT_GT(selector.timeout(large), 24 * 200us) << "it would be withdrawn before its turn";
    EXPECT_LT(selector.timeout({1, gib}), 200ms);

    for (const Time later : {now + 1s, now + 2s}) {
        selector.note_peers(0b1, later);
    }
    EXPECT_LT(selector.timeout(large), 500us);
}

TEST(EngineSelector, IsNotPutOffByOneLateKernelOrByAWorkerThatPollsLate)
{
    Sender sender(copy::EngineSelector::within_gpu(h100_copy_rate));
    sender.send(1, lone, 152us, 12us);
    EXPECT_EQ(sender.send(100, lone, 9us, 12us), 1);

    copy::EngineSelector selector = copy::EngineSelector::within_gpu(h100_copy_rate);
    const Time now = Time() + 1h;
    for (int batch = 0; batch < 100; ++batch) {
        selector.kernel_took(lone, {seconds(1us), seconds(1s)}, now);
        ASSERT_TRUE(selector.prefers_kernel(lone, 0, now));
    }
    EXPECT_FALSE(selector.prefers_kernel(lone, seconds(1ms), now)) << "behind a withdrawn kernel";
}

TEST(EngineSelector, UsesTheKernelBetweenGpusOnlyWhereItIsFaster)
{
    constexpr copy::BatchSize many{64, 256 * kib};
    Sender sender(copy::EngineSelector::over({20e9}));
    EXPECT_EQ(sender.send(100, lone, 12us, 10us), 0);
    EXPECT_EQ(sender.send(100, many, 25us, 200us), 1);
    EXPECT_LT(sender.send(10'000, many, 400us, 200us), 0.1);
}

TEST(EngineSelector, LeavesLongCopiesOverALinkToTheCopyEnginesThoughTheKernelIsALittleFaster)
{
    copy::EngineSelector selector = copy::EngineSelector::over({25e9});
    EXPECT_FALSE(selector.prefers_kernel({8, 8 * mib}, 0, Time() + 1h));
    EXPECT_TRUE(selector.prefers_kernel({512, 8 * mib}, 0, Time() + 1h));
}

TEST(EngineSelector, WidensAGridThatLeavesNvlinkHalfIdleOnceAndNeverOneForPcie)
{
    for (const cuda::Link link : {cuda::Link{50e9}, {375e9, true}}) {
        copy::EngineSelector selector = copy::EngineSelector::over(link);
        const auto run_at = [&](double share_of_link) {
            const double time = 8 * mib / (share_of_link * link.bytes_per_second);
            for (int batch = 0; batch < 10; ++batch) {
                selector.kernel_took({256, 8 * mib}, {time, time}, Time() + 1h);
            }
            return selector.link_blocks();
        };
        EXPECT_EQ(run_at(0.7), link.is_nvlink ? 15 : 2);
        EXPECT_EQ(run_at(0.2), link.is_nvlink ? 30 : 2);
    }
}

} // namespace
} // namespace ipcx::test
