// What the unit tests share: ipcx below the UCX boundary, in a process that owns memory and in one
// that imports it.
#pragma once

#include "copy/op_queue.h"
#include "cuda/device.h"
#include "runtime/channel_dispatcher.h"
#include "util/counters.h"
#include "util/log.h"
#include "gtest/support/buffers.h"
#include "gtest/support/cuda_check.h"
#include "gtest/support/run_ranks.h"
#include "gtest/support/simulator.h"

#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <random>

namespace ipcx::test {

using namespace std::chrono_literals;
using importer::RkeyHandle;
using Lines = std::vector<std::string>;

inline constexpr size_t chunk_size = 2 * mib;
inline constexpr auto by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
inline constexpr auto by_fabric = CU_MEM_HANDLE_TYPE_FABRIC;

// Never reached unless a test means to.
inline constexpr std::chrono::seconds ample_time{30};

// What ipcx has logged since the last call, at this level or a graver one.
Lines take_messages(log::Level least = log::Level::warn);
testing::AssertionResult one_mentions(const Lines& lines, const Lines& words);

size_t open_descriptors();

// Leaves the process only this many descriptors to open.
class DescriptorShortage {
public:
    explicit DescriptorShortage(size_t left);
    DescriptorShortage(const DescriptorShortage&) = delete;
    DescriptorShortage& operator=(const DescriptorShortage&) = delete;
    ~DescriptorShortage();

private:
    rlimit before_{};
    std::vector<Descriptor> fillers_;
};

// Makes the nth `operator new` from now throw, on this thread or on all the others.
class FailingAllocation {
public:
    enum class On { this_thread, other_threads };

    explicit FailingAllocation(unsigned nth, On threads = On::this_thread);
    FailingAllocation(const FailingAllocation&) = delete;
    FailingAllocation& operator=(const FailingAllocation&) = delete;
    ~FailingAllocation();

    // Of the latest one, also after its end.
    static bool has_fired();
};

class Dice {
public:
    explicit Dice(uint64_t seed) : random_(seed) {}

    size_t below(size_t limit) { return random_() % limit; }

    template <typename Value>
    Value take_from(std::vector<Value>& values)
    {
        std::swap(values[below(values.size())], values.back());
        Value value = std::move(values.back());
        values.pop_back();
        return value;
    }

private:
    std::mt19937_64 random_;
};

DispatcherSettings patient_settings();

// ipcx in one process.
struct Instance {
    explicit Instance(const DispatcherSettings& settings = patient_settings());

    // Null unless it is mapped. VMM chunks are mapped at once, as they would be at their second
    // use.
    RkeyHandle unpack(const PackedRkey& key, int device = 0);

    ChannelDispatcher dispatcher;

private:
    // So that a free with Hooks::off stays unreported for as long as a test needs.
    const exporter::Counted no_look_for_frees_ = dispatcher.exporter.reporting_free();
};

// A worker's queue and what it needs of its process, with the kernel loaded.
struct Copier {
    explicit Copier(copy::QueueSettings settings) : queue(contexts, &thread, std::move(settings))
    {
        cuda::devices();
        contexts.load_into_all();
    }

    copy::Contexts contexts;
    copy::ProgressThread thread{ample_time};
    copy::OpQueue queue;
};

struct Shape {
    HandleType kind = HandleType::legacy;
    size_t chunks = 1;
    CUmemAllocationHandleType handle_type = by_descriptor;
    bool in_common_pool = false; // Otherwise a pool's allocation has a pool to itself.
    size_t size = chunk_size;    // Of each chunk.
};

std::ostream& operator<<(std::ostream& stream, const Shape& shape);

inline constexpr std::array each_kind{Shape{HandleType::legacy}, Shape{HandleType::vmm},
                                      Shape{HandleType::pool}};

// Whether the memory hooks report a free, and whether as one that may wait for the importers.
enum class Hooks { on, off, in_stream };

// What the owning rank holds.
struct Holdings {
    struct Held {
        std::unique_ptr<Buffer> buffer;
        std::unique_ptr<exporter::Memh> memh;
    };

    // Writes a number that no other memory has had.
    void stamp(uint64_t address);
    void free(uint64_t address, Hooks hooks);
    Held& at(uint64_t address) { return std::prev(held.upper_bound(address))->second; }

    PrimaryContext context;
    std::optional<Pool> common_pool;
    std::map<uint64_t, Held> held;
    uint64_t last_stamp = 0;
    std::optional<Instance> instance;
    std::optional<DescriptorShortage> shortage;
    std::optional<FailingAllocation> failing;
};

// Drives the owning rank, so that a test reads as one story. One thread may use it at a time.
class Owner {
public:
    static constexpr int rank_index = 1;

    explicit Owner(const Rank& rank) : rank_(rank) {}

    // Runs `step` in the owner. The ranks are forks of one process, so its code is at the same
    // address there; it must capture plain values, by copy.
    template <typename Step>
    auto run(Step step) const
    {
        using Result = decltype(step(std::declval<Holdings&>()));
        const Order order = [](const Rank& rank, Holdings& holdings) {
            const auto received =
                std::bit_cast<Step>(rank.receive<std::array<std::byte, sizeof(Step)>>(0));
            if constexpr (std::is_void_v<Result>) {
                received(holdings);
                rank.send(0, true);
            } else {
                rank.send(0, received(holdings));
            }
        };
        rank_.send(rank_index, order);
        rank_.send(rank_index, step);
        return rank_.receive<std::conditional_t<std::is_void_v<Result>, bool, Result>>(rank_index);
    }

    // The key is for all of it. Each chunk begins with a stamp.
    PackedRkey allocate(const Shape& shape) const;
    PackedRkey key_for(Span span) const;
    void free(const PackedRkey& key, Hooks hooks = Hooks::on) const;
    void replace_chunk(uint64_t address, Hooks hooks = Hooks::on) const;

    void write(uint64_t address, std::span<const uint8_t> bytes) const;
    Bytes read(Span span) const;
    uint64_t stamp_at(uint64_t address) const;
    size_t open_descriptors() const;

    // Closes ipcx and opens it again, with another identity.
    void restart(const std::string& directory = "", Duration timeout = ample_time) const;
    void stop() const { rank_.stop(rank_index); }
    void resume() const { rank_.resume(rank_index); }
    void kill() const { rank_.kill(rank_index); }

    static void serve(const Rank& rank);
    void dismiss() const { rank_.send(rank_index, Order()); }

private:
    using Order = void (*)(const Rank& rank, Holdings& holdings);

    const Rank& rank_;
};

// Runs `story` in an importer whose first device's primary context is current. Neither process may
// be left with a warning that the story has not taken.
void with_owner(const RunOptions& options, const std::function<void(const Owner&)>& story);

inline void with_owner(const std::function<void(const Owner&)>& story)
{
    with_owner({}, story);
}

RunOptions with_devices(int count);
RunOptions with_mortal_owner();

cuda::Context primary_of(int device);

// What the importer finds at one of the owner's addresses.
uint64_t stamp_through(const importer::UnpackedRkey& rkey, uint64_t address, int device = 0);

// Whether the key shows what the owner has now, at the start of each chunk.
testing::AssertionResult shows_owners_bytes(const RkeyHandle& rkey, const Owner& owner,
                                            int device = 0);

// Without the pinned byte that the first import of a pool pointer takes for good.
simcuda::Resources held_resources();

// Both wait for the background threads.
testing::AssertionResult resources_return_to(const simcuda::Resources& baseline);
testing::AssertionResult mapped_regions_become(uint64_t count);

} // namespace ipcx::test
