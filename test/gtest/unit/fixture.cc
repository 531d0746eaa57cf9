#include "gtest/unit/fixture.h"

#include "cuda/device.h"

#include <dirent.h>
#include <fcntl.h>

namespace ipcx::test {
namespace {

std::atomic<int64_t> allocations_until_failure{0};
std::atomic<bool> allocation_failed{false};
std::atomic<bool> fails_other_threads{false};
thread_local bool is_the_failing_thread = false;
thread_local bool is_logging = false;

bool allocation_must_fail()
{
    if (allocations_until_failure.load(std::memory_order_relaxed) <= 0 || is_logging ||
        is_the_failing_thread == fails_other_threads || simulator::inside_driver() ||
        --allocations_until_failure != 0) {
        return false;
    }
    allocation_failed = true;
    return true;
}

std::mutex messages_mutex;
std::vector<std::pair<log::Level, std::string>> messages;

void keep_message(log::Level level, const char* /*file*/, unsigned /*line*/, const char* text)
{
    const std::lock_guard lock(messages_mutex);
    is_logging = true;
    messages.emplace_back(level, text);
    is_logging = false;
}

std::unique_ptr<Buffer> make_buffer(Holdings& holdings, const Shape& shape)
{
    if (shape.kind == HandleType::legacy) {
        return std::make_unique<LegacyBuffer>(shape.size);
    }
    if (shape.kind == HandleType::vmm) {
        return std::make_unique<VmmBuffer>(std::vector(shape.chunks, shape.size),
                                           shape.handle_type);
    }
    if (!shape.in_common_pool) {
        return std::make_unique<PoolBuffer>(shape.size, shape.handle_type);
    }
    if (!holdings.common_pool) {
        holdings.common_pool.emplace(shape.handle_type);
    }
    return std::make_unique<PoolBuffer>(shape.size, holdings.common_pool->get());
}

// `release` frees `span`, which is one allocation or whole chunks.
template <typename Release>
void free_and_report(ChannelDispatcher& dispatcher, Span span, Hooks hooks, Release release)
{
    const cuda::Allocation allocation = cuda::allocation_at(span.start);
    if (hooks == Hooks::in_stream) {
        dispatcher.exporter.before_free_on(nullptr, allocation);
    }
    release();
    if (hooks == Hooks::on && allocation.allocator == cuda::Allocator::vmm) {
        dispatcher.exporter.after_unmap(span);
    } else if (hooks == Hooks::on) {
        dispatcher.after_free(allocation);
    }
}

uint64_t read_stamp(uint64_t address)
{
    uint64_t stamp = 0;
    REQUIRE_CU_OK(cuMemcpyDtoH(&stamp, address, sizeof(stamp)));
    return stamp;
}

} // namespace

Lines take_messages(log::Level least)
{
    const std::lock_guard lock(messages_mutex);
    Lines lines;
    for (auto& [level, text] : std::exchange(messages, {})) {
        if (level <= least) {
            lines.push_back(std::move(text));
        }
    }
    return lines;
}

testing::AssertionResult one_mentions(const Lines& lines, const Lines& words)
{
    for (const std::string& line : lines) {
        if (std::ranges::all_of(words, [&](const std::string& word) {
                return line.find(word) != std::string::npos;
            })) {
            return testing::AssertionSuccess();
        }
    }
    return testing::AssertionFailure() << "none of " << testing::PrintToString(lines) << " has "
                                       << testing::PrintToString(words);
}

size_t open_descriptors()
{
    DIR* const folder = opendir("/proc/self/fd");
    checked(folder != nullptr ? 0 : -1, "opendir");
    size_t count = 0;
    while (readdir(folder) != nullptr) {
        ++count;
    }
    closedir(folder);
    return count;
}

DescriptorShortage::DescriptorShortage(size_t left)
{
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit low{256, before_.rlim_max};
    checked(setrlimit(RLIMIT_NOFILE, &low), "setrlimit");
    while (Descriptor filler{open("/dev/null", O_RDONLY | O_CLOEXEC)}) {
        fillers_.push_back(std::move(filler));
    }
    fillers_.resize(fillers_.size() - left);
}

DescriptorShortage::~DescriptorShortage()
{
    setrlimit(RLIMIT_NOFILE, &before_);
}

FailingAllocation::FailingAllocation(unsigned nth, On threads)
{
    is_the_failing_thread = true;
    fails_other_threads = threads == On::other_threads;
    allocation_failed = false;
    allocations_until_failure = nth;
}

FailingAllocation::~FailingAllocation()
{
    allocations_until_failure = 0;
    is_the_failing_thread = false;
}

bool FailingAllocation::has_fired()
{
    return allocation_failed;
}

DispatcherSettings patient_settings()
{
    DispatcherSettings settings;
    settings.channel.timeout = ample_time;
    settings.cache.reclaim_threshold = 0;
    return settings;
}

Instance::Instance(const DispatcherSettings& settings) : dispatcher(settings)
{
    cuda::devices(); // Loads the driver.
}

RkeyHandle Instance::unpack(const PackedRkey& key, int device)
{
    RkeyHandle rkey = dispatcher.importer.unpack(&key, device);
    if (!rkey || !rkey->needs_proxy() || rkey->check(key.bounds) != Status::ok) {
        return rkey;
    }
    if (!key.is_for_chunks()) {
        return nullptr;
    }
    try {
        return dispatcher.importer.map(key, device);
    } catch (...) {
        const Error error = current_error();
        dispatcher.fallbacks.report(fallback_reason_of(error.status(), false), key.bounds.length,
                                    error.what());
        return nullptr;
    }
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape)
{
    constexpr std::array kinds{"legacy", "VMM", "pool"};
    return stream << kinds.at(static_cast<size_t>(shape.kind)) << " x" << shape.chunks
                  << (shape.handle_type == by_fabric ? " by fabric handle" : "");
}

void Holdings::stamp(uint64_t address)
{
    write_device(address, std::bit_cast<std::array<uint8_t, sizeof(uint64_t)>>(++last_stamp));
}

void Holdings::free(uint64_t address, Hooks hooks)
{
    const Buffer& buffer = *at(address).buffer;
    const Span span{buffer.address(), buffer.size()};
    free_and_report(instance->dispatcher, span, hooks, [&] { held.erase(span.start); });
}

PackedRkey Owner::allocate(const Shape& shape) const
{
    return key_for(run([shape](Holdings& holdings) {
        std::unique_ptr<Buffer> buffer = make_buffer(holdings, shape);
        const Span span{buffer->address(), buffer->size()};
        for (uint64_t chunk = span.start; chunk < span.end(); chunk += shape.size) {
            holdings.stamp(chunk);
        }
        holdings.held[span.start].buffer = std::move(buffer);
        return span;
    }));
}

PackedRkey Owner::key_for(Span span) const
{
    return run([span](Holdings& holdings) {
        auto& [buffer, memh] = holdings.at(span.start);
        if (!memh) {
            memh = std::make_unique<exporter::Memh>(
                holdings.instance->dispatcher.exporter.credentials(),
                Span{buffer->address(), buffer->size()});
        }
        PackedRkey key;
        holdings.instance->dispatcher.exporter.pack(*memh, span, &key);
        return key;
    });
}

void Owner::free(const PackedRkey& key, Hooks hooks) const
{
    run([address = key.bounds.start, hooks](Holdings& holdings) { holdings.free(address, hooks); });
}

void Owner::replace_chunk(uint64_t address, Hooks hooks) const
{
    run([address, hooks](Holdings& holdings) {
        auto& buffer = static_cast<VmmBuffer&>(*holdings.at(address).buffer);
        const size_t index = (address - buffer.address()) / chunk_size;
        free_and_report(holdings.instance->dispatcher, {address, chunk_size}, hooks,
                        [&] { buffer.unmap_chunk(index); });
        buffer.map_chunk(index);
        holdings.stamp(address);
    });
}

void Owner::write(uint64_t address, std::span<const uint8_t> bytes) const
{
    rank_.send<Order>(rank_index, [](const Rank& rank, Holdings&) {
        const auto to = rank.receive<uint64_t>(0);
        write_device(to, rank.receive_bytes(0));
        rank.send(0, true);
    });
    rank_.send(rank_index, address);
    rank_.send_bytes(rank_index, bytes);
    rank_.receive<bool>(rank_index);
}

Bytes Owner::read(Span span) const
{
    rank_.send<Order>(rank_index, [](const Rank& rank, Holdings&) {
        const auto from = rank.receive<Span>(0);
        rank.send_bytes(0, read_device(from.start, from.length));
    });
    rank_.send(rank_index, span);
    return rank_.receive_bytes(rank_index);
}

uint64_t Owner::stamp_at(uint64_t address) const
{
    return run([address](Holdings&) { return read_stamp(address); });
}

size_t Owner::open_descriptors() const
{
    return run([](Holdings&) { return test::open_descriptors(); });
}

void Owner::restart(const std::string& directory, Duration timeout) const
{
    std::array<char, 1024> path{};
    directory.copy(path.data(), path.size() - 1);
    run([path, timeout](Holdings& holdings) {
        for (auto& [address, held] : holdings.held) {
            held.memh.reset();
        }
        DispatcherSettings settings = patient_settings();
        settings.channel = {path.data(), timeout};
        holdings.instance.emplace(settings);
    });
}

void Owner::serve(const Rank& rank)
{
    Holdings holdings;
    holdings.instance.emplace();
    while (const auto order = rank.receive<Order>(0)) {
        order(rank, holdings);
    }
}

void with_owner(const RunOptions& options, const std::function<void(const Owner&)>& story)
{
    const bool owner_dies = options.ranks.contains(Owner::rank_index) &&
                            options.ranks.at(Owner::rank_index).ending == Ending::killed;
    RunOptions unhurried = options;
    unhurried.time_limit = 240s;
    run_ranks(2, unhurried, [&](Rank& rank) {
        if (rank.index() == Owner::rank_index) {
            Owner::serve(rank);
        } else {
            const PrimaryContext context;
            const Owner owner(rank);
            story(owner);
            if (!owner_dies) {
                owner.dismiss();
            }
        }
        EXPECT_EQ(take_messages(), Lines());
    });
}

RunOptions with_devices(int count)
{
    return {.environment = {{"SIMCUDA_DEVICES", std::to_string(count)}, {"SIMCUDA_FABRIC", "all"}}};
}

RunOptions with_mortal_owner()
{
    return {.ranks = {{Owner::rank_index, {.ending = Ending::killed}}}};
}

cuda::Context primary_of(int device)
{
    cuda::devices();
    return cuda::Context::active_primary(device).value();
}

uint64_t stamp_through(const importer::UnpackedRkey& rkey, uint64_t address, int device)
{
    if (const Status status = rkey.check({address, 1}); status != Status::ok) {
        throw rkey.explain(status, {address, 1});
    }
    const cuda::Context context = primary_of(device);
    const cuda::ContextScope scope(context);
    importer::Region& region = rkey.region();
    return read_stamp(region.mapping_for(context).address + (address - region.span().start));
}

testing::AssertionResult shows_owners_bytes(const RkeyHandle& rkey, const Owner& owner, int device)
{
    if (!rkey) {
        return testing::AssertionFailure()
               << "it is left to staging: "
               << testing::PrintToString(take_messages(log::Level::debug));
    }
    const Span bounds = rkey->bounds();
    for (uint64_t address = bounds.start; address < bounds.end(); address += chunk_size) {
        const uint64_t found = stamp_through(*rkey, address, device);
        if (const uint64_t wanted = owner.stamp_at(address); found != wanted) {
            return testing::AssertionFailure() << "stamp " << found << ", not " << wanted;
        }
    }
    return testing::AssertionSuccess();
}

simcuda::Resources held_resources()
{
    simcuda::Resources resources = simulator::resources();
    resources.pinned_bytes -= resources.pinned_bytes % 2;
    return resources;
}

testing::AssertionResult resources_return_to(const simcuda::Resources& baseline)
{
    if (eventually([&] { return held_resources() == baseline; })) {
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << held_resources() << ", not " << baseline;
}

testing::AssertionResult mapped_regions_become(uint64_t count)
{
    if (eventually([&] { return counted(Counter::mapped_regions) == count; })) {
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << counted(Counter::mapped_regions) << " regions are mapped, not " << count;
}

} // namespace ipcx::test

void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept
{
    return ipcx::test::allocation_must_fail() ? nullptr : std::malloc(size != 0 ? size : 1);
}

void* operator new(size_t size)
{
    void* memory = operator new(size, std::nothrow);
    return memory != nullptr ? memory : throw std::bad_alloc();
}

void operator delete(void* memory) noexcept
{
    std::free(memory);
}

void operator delete(void* memory, size_t /*size*/) noexcept
{
    std::free(memory);
}

int main(int argc, char** argv)
{
    testing::InitGoogleTest(&argc, argv);
    static constexpr ipcx::log::Sink sink{[](ipcx::log::Level) { return true; },
                                          ipcx::test::keep_message};
    ipcx::log::set_sink(&sink);
    return RUN_ALL_TESTS();
}
