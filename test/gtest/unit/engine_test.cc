// The kernel's copy logic on the CPU, and the choice between the kernel and the copy engines.
#include "copy/advisor.h"
#include "copy/kernel/copy_share.h"
#include "gtest/unit/fixture.h"

#include <cstring>

namespace ipcx::test {
namespace {

namespace kernel = copy::kernel;

// Allows exactly what a GPU would at the edges of two allocations.
class StrictMemory {
public:
    StrictMemory(const kernel::Copy& copy, const Bytes& source)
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

    kernel::Copy copy_;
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
        const kernel::Copy copy{gib + pair / kernel::word_bytes,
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
        std::vector<kernel::Copy> copies;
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

struct GateMemory {
    uint64_t load_gate(uint64_t /*address*/) const { return std::bit_cast<uint64_t>(words); }
    uint64_t swap_gate_if(uint64_t address, uint64_t expected, uint64_t value)
    {
        const uint64_t found = load_gate(address);
        words = std::bit_cast<decltype(words)>(found == expected ? value : found);
        return found;
    }

    bool admits(uint32_t ticket)
    {
        kernel::BatchHeader header{};
        header.ticket = ticket;
        return kernel::is_admitted(*this, header, blocks);
    }
    void withdraw(uint32_t ticket) { words[1] = ticket; }

    std::array<uint32_t, 2> words; // As in kernel::Gate.
    uint32_t blocks;
};

TEST(KernelLogic, AdmitsAllOfABatchOrNoneAlsoWhereTicketsWrap)
{
    for (const uint32_t last : {0U, 0x7ffffffeU, 0xfffffffdU, 0xfffffffeU}) {
        for (const uint32_t blocks : {1, 10'000}) {
            GateMemory gate{{last, last}, blocks};
            EXPECT_TRUE(gate.admits(last + 1));
            gate.withdraw(last + 3);
            EXPECT_TRUE(gate.admits(last + 1)) << "a later block of the batch that has begun";
            EXPECT_FALSE(gate.admits(last + 2));
            EXPECT_FALSE(gate.admits(last + 3));
            EXPECT_TRUE(gate.admits(last + 4));
        }
    }
}

// Sends batches one after the other on a made-up GPU, as a lane would.
class Sender {
public:
    explicit Sender(copy::Advisor advisor) : advisor_(advisor) {}

    // Returns the share that the advisor gave to the kernel.
    double send(int batches, copy::Load load, Duration kernel_takes, Duration copy_engine_takes)
    {
        int by_kernel = 0;
        for (int batch = 0; batch < batches; ++batch) {
            if (advisor_.prefers_kernel(load, 0, now_)) {
                ++by_kernel;
                const Duration patience = advisor_.patience(load);
                now_ += std::min(kernel_takes, patience);
                if (kernel_takes <= patience) {
                    advisor_.kernel_took(load, exactly(kernel_takes), now_);
                    continue;
                }
                advisor_.kernel_was_withdrawn(patience, now_);
            }
            now_ += copy_engine_takes;
            advisor_.copy_engine_took(load, exactly(copy_engine_takes));
        }
        return static_cast<double>(by_kernel) / batches;
    }

private:
    static copy::Timing exactly(Duration taken) { return {seconds(taken), seconds(taken)}; }

    copy::Advisor advisor_;
    Time now_ = Time() + 1h;
};

constexpr double h100_copy_rate = 1.5e12;
constexpr copy::Load lone{1, 4 * kib};

TEST(Advisor, LeavesASharedOrBusyGpuToTheCopyEnginesAndComesBack)
{
    for (const Duration delayed : {152us, 2000us}) {
        Sender sender(copy::Advisor::within_gpu(h100_copy_rate));
        EXPECT_EQ(sender.send(1000, lone, 9us, 12us), 1);
        EXPECT_LT(sender.send(10'000, lone, delayed, 12us), 0.01);
        sender.send(30'000, lone, 9us, 12us);
        EXPECT_EQ(sender.send(1000, lone, 9us, 12us), 1);
    }
}

TEST(Advisor, KeepsTheKernelForBatchesThatAreWorthATimeSlice)
{
    Sender sender(copy::Advisor::within_gpu(h100_copy_rate));
    EXPECT_EQ(sender.send(1000, {128, 512 * kib}, 152us, 750us), 1);
}

TEST(Advisor, GoesBackToTheKernelWhenManyProcessesCrowdTheCopyEngines)
{
    Sender sender(copy::Advisor::within_gpu(h100_copy_rate));
    sender.send(100, {1, 4 * mib}, 1100us, 2000us);
    EXPECT_EQ(sender.send(100, {1, 4 * mib}, 1100us, 2000us), 1);
}

TEST(Advisor, IsNotPutOffByOneLateKernelOrByAWorkerThatPollsLate)
{
    Sender sender(copy::Advisor::within_gpu(h100_copy_rate));
    sender.send(1, lone, 152us, 12us);
    EXPECT_EQ(sender.send(100, lone, 9us, 12us), 1);

    copy::Advisor advisor = copy::Advisor::within_gpu(h100_copy_rate);
    const Time now = Time() + 1h;
    for (int batch = 0; batch < 100; ++batch) {
        advisor.kernel_took(lone, {seconds(1us), seconds(1s)}, now);
        ASSERT_TRUE(advisor.prefers_kernel(lone, 0, now));
    }
    EXPECT_FALSE(advisor.prefers_kernel(lone, seconds(1ms), now)) << "behind a withdrawn kernel";
}

TEST(Advisor, UsesTheKernelBetweenGpusOnlyWhereItIsFaster)
{
    constexpr copy::Load many{64, 256 * kib};
    Sender sender(copy::Advisor::between_gpus());
    EXPECT_EQ(sender.send(100, lone, 12us, 10us), 0);
    EXPECT_EQ(sender.send(100, many, 25us, 200us), 1);
    EXPECT_LT(sender.send(10'000, many, 400us, 200us), 0.1);
}

} // namespace
} // namespace ipcx::test
