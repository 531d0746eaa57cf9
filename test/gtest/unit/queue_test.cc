// The queue under seeded random use, against a model that executes each transfer as it is posted.
#include "copy/kernel/batch.h"
#include "gtest/support/kernels.h"
#include "gtest/unit/fixture.h"

#include <cstring>

namespace ipcx::test {
namespace {

using copy::Direction;
using copy::Engine;

constexpr size_t player_count = 3;
constexpr size_t zone_size = 96 * kib;
constexpr size_t used_size = player_count * zone_size;

// A transfer's or a flush's completion.
struct Ticket {
    std::vector<Ticket*> follows{}; // For a flush.
    size_t expected = 1;
    size_t delivered = 0;
    bool may_be_canceled = false;

    bool is_done() const { return delivered >= expected; }

    static void complete(void* completion, Status status)
    {
        Ticket& ticket = *static_cast<Ticket*>(completion);
        EXPECT_LE(++ticket.delivered, ticket.expected) << "a completion came twice";
        EXPECT_TRUE(status == Status::ok || (status == Status::canceled && ticket.may_be_canceled))
            << "status " << static_cast<int>(status);
        EXPECT_TRUE(std::ranges::all_of(ticket.follows, &Ticket::is_done))
            << "a flush overtook a transfer";
    }
};

// One flag for each byte. The C library does the loops, which are slow in an unoptimised test.
class Marks {
public:
    void set(size_t at, size_t length, bool value) { std::memset(&flags_[at], value, length); }
    bool operator[](size_t at) const { return flags_[at] != 0; }

private:
    Bytes flags_ = Bytes(used_size);
};

// The part of a buffer that the players work in.
struct Area {
    uint64_t address = 0;
    RkeyHandle rkey; // Of the owner's memory.
    Bytes model{};
    Marks unsettled{}; // Written since the last comparison, so unknown after a cancellation.
};

// Whether each player, an endpoint, has a zone of its own. Only then does it cancel, which would
// fail the others' transfers on the same bytes.
enum class Zones { apart, shared };

class Game {
public:
    Game(const Owner& owner, std::optional<Engine> forced, uint64_t seed, int devices, Zones zones)
        : owner_(owner), dice_(seed), zones_(zones), copier_({forced, ample_time, Ticket::complete})
    {
        for (const Shape& shape :
             {Shape{HandleType::legacy}, Shape{HandleType::vmm, 2}, Shape{HandleType::pool}}) {
            const PackedRkey key = owner.allocate(shape);
            remote_.push_back({middle_of(key.bounds), instance_.unpack(key)});
        }
        for (int device = 0; device < devices; ++device) {
            const PrimaryContext context(device);
            add_local(std::make_unique<LegacyBuffer>(mib));
            add_local(std::make_unique<VmmBuffer>(std::vector{chunk_size, chunk_size}));
        }
        for (size_t index = 0; zones == Zones::apart && index < player_count; ++index) {
            players_[index].zone = index * zone_size;
        }
    }

    Game(const Game&) = delete;
    Game& operator=(const Game&) = delete;

    ~Game()
    {
        paused_.reset();
        for (Player& player : players_) {
            queue_.close(*player.endpoint);
        }
    }

    // Only the driver copies this kind, which makes streams wait for each other.
    void add_managed_memory() { add_local(std::make_unique<ManagedBuffer>(mib)); }

    void refill()
    {
        const Bytes noise = random_bytes(2 * used_size, dice_.below(SIZE_MAX));
        for_each_area([&](Area& area) {
            const uint8_t* start = &noise[dice_.below(used_size)];
            area.model.assign(start, start + used_size);
            area.rkey ? owner_.write(area.address, area.model)
                      : write_device(area.address, area.model);
        });
    }

    void play(int steps)
    {
        for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
            Player& player = players_[dice_.below(player_count)];
            const size_t roll = dice_.below(100);
            if (roll < 60) {
                post(player, 1 + dice_.below(3), random_length());
            } else if (roll < 62) {
                post_burst(player);
            } else if (roll < 80) {
                queue_.progress();
            } else if (roll < 82) {
                queue_.fence();
            } else if (roll < 89) {
                flush(player);
            } else if (roll < 93 && on_simcuda()) {
                paused_ ? paused_.reset() : void(paused_.emplace());
            } else if (roll < 98) {
                settle(player);
            } else if (zones_ == Zones::apart) {
                cancel(player, roll == 99);
            }
        }
        for (Player& player : players_) {
            settle(player);
        }
        EXPECT_TRUE(queue_.is_flushed());
    }

    void compare_all()
    {
        for (Player& player : players_) {
            compare(player);
        }
    }

private:
    struct Player {
        size_t zone = 0;
        std::unique_ptr<copy::Endpoint> endpoint = std::make_unique<copy::Endpoint>();
        std::vector<Ticket*> tickets{};
        bool was_canceled = false;
    };

    // Where VMM chunks meet.
    static uint64_t middle_of(Span span) { return span.start + (span.length - used_size) / 2; }

    void add_local(std::unique_ptr<Buffer> buffer)
    {
        local_.push_back({middle_of({buffer->address(), buffer->size()}), nullptr});
        buffers_.push_back(std::move(buffer));
    }

    void for_each_area(const std::function<void(Area&)>& visit)
    {
        std::ranges::for_each(local_, visit);
        std::ranges::for_each(remote_, visit);
    }

    size_t random_length()
    {
        size_t block = kib;
        while (copy::kernel::blocks_for(block + 1) == 1) {
            block += kib;
        }
        const std::array lengths{dice_.below(70), dice_.below(5000), dice_.below(zone_size / 2),
                                 block - 20 + dice_.below(40)};
        return std::min(lengths[dice_.below(lengths.size())], zone_size / 2);
    }

    struct Place {
        Area* area;
        size_t at;
    };

    Place random_place(std::vector<Area>& areas, const Player& player, size_t length)
    {
        return {&areas[dice_.below(areas.size())], player.zone + dice_.below(zone_size - length)};
    }

    // One operation whose parts lie end to end in the owner, and often here as well.
    void post(Player& player, size_t count, size_t length, size_t stride = 0)
    {
        length = std::min(length, zone_size / 2 / count);
        stride = std::max(stride, length + dice_.below(2));
        const Direction direction = dice_.below(2) == 0 ? Direction::put : Direction::get;
        const Place local = random_place(local_, player, count * stride);
        const Place remote = random_place(remote_, player, count * length);
        const bool puts = direction == Direction::put;

        std::vector<copy::Iov> parts;
        std::vector<std::pair<Place, Place>> copies; // To and from.
        for (size_t i = 0; i < count; ++i) {
            const Place here{local.area, local.at + i * stride};
            const Place there{remote.area, remote.at + i * length};
            parts.push_back({{here.area->address + here.at, length},
                             there.area->address + there.at,
                             there.area->rkey.get()});
            copies.emplace_back(puts ? there : here, puts ? here : there);
        }
        for (const auto& [to, from] : copies) {
            std::memcpy(&to.area->model[to.at], &from.area->model[from.at], length);
            to.area->unsettled.set(to.at, length, true);
        }

        Ticket* ticket = dice_.below(4) == 0 ? nullptr : &tickets_.emplace_back();
        const size_t transfers = queue_.post(*player.endpoint, direction, parts, ticket);
        EXPECT_EQ(transfers, length == 0 ? 0 : count);
        if (ticket != nullptr) {
            ticket->expected = transfers;
            player.tickets.push_back(ticket);
        }
    }

    // More copies than a launch's parameters hold, or nearly.
    void post_burst(Player& player)
    {
        post(player, 1 + dice_.below(2 * copy::kernel::long_capacity), 1 + dice_.below(40), 41);
    }

    Ticket* flush(Player& player)
    {
        if (player.endpoint->outstanding == 0) {
            return nullptr;
        }
        Ticket* ticket = &tickets_.emplace_back(Ticket{player.tickets});
        ticket->may_be_canceled = player.was_canceled;
        player.tickets.push_back(ticket);
        queue_.flush(*player.endpoint, ticket, false);
        return ticket;
    }

    // The other players' transfers stay in flight.
    void settle(Player& player)
    {
        paused_.reset();
        if (const Ticket* ticket = flush(player)) {
            ASSERT_TRUE(eventually([&] {
                queue_.progress();
                return ticket->is_done();
            }));
        }
        EXPECT_TRUE(std::ranges::all_of(player.tickets, &Ticket::is_done));
        player.tickets.clear();
        if (zones_ == Zones::apart || queue_.is_flushed()) {
            compare(player);
        }
    }

    void cancel(Player& player, bool by_closing)
    {
        player.was_canceled = true;
        for (Ticket* ticket : player.tickets) {
            ticket->may_be_canceled = true;
        }
        if (by_closing) {
            paused_.reset();
            queue_.close(*player.endpoint);
            player.endpoint = std::make_unique<copy::Endpoint>();
        } else {
            queue_.flush(*player.endpoint, nullptr, true);
        }
        settle(player);
        player.was_canceled = false;
    }

    // The bytes that no transfer names guard those that one does.
    void compare(const Player& player)
    {
        for_each_area([&](Area& area) {
            const Span zone{area.address + player.zone, zone_size};
            const Bytes actual =
                area.rkey ? owner_.read(zone) : read_device(zone.start, zone.length);
            uint8_t* const model = &area.model[player.zone];
            if (player.was_canceled && std::memcmp(model, actual.data(), zone_size) != 0) {
                for (size_t at = 0; at < zone_size; ++at) {
                    model[at] = area.unsettled[player.zone + at] ? actual[at] : model[at];
                }
            }
            area.unsettled.set(player.zone, zone_size, false);
            EXPECT_TRUE(same_bytes(actual, {model, zone_size}))
                << (area.rkey ? "in the owner" : "here");
        });
    }

    const Owner& owner_;
    Dice dice_;
    const Zones zones_;
    Instance instance_;
    std::vector<std::unique_ptr<Buffer>> buffers_;
    std::vector<Area> local_;
    std::vector<Area> remote_;
    std::deque<Ticket> tickets_;
    Copier copier_;
    copy::OpQueue& queue_ = copier_.queue;
    std::array<Player, player_count> players_;
    std::optional<simulator::PausedStreams> paused_;
};

constexpr std::array<std::optional<Engine>, 4> engines{Engine::kernel, Engine::driver,
                                                       Engine::bounce, std::nullopt};

void play_with_each_engine(const Owner& owner, int devices)
{
    uint64_t seed = 100 * static_cast<uint64_t>(devices);
    for (const std::optional<Engine> engine : engines) {
        SCOPED_TRACE("seed " + std::to_string(++seed));
        const auto counter = static_cast<Counter>(2 * static_cast<int>(engine.value_or(Engine())));
        const uint64_t before = counted(counter);
        for (const Zones zones : {Zones::apart, Zones::shared}) {
            Game game(owner, engine, seed, devices, zones);
            game.add_managed_memory();
            game.refill();
            game.play(500);
        }
        EXPECT_GT(counted(counter), before) << counter_names[static_cast<size_t>(counter)];
    }
}

TEST(Queue, MatchesAModelWithEachEngine)
{
    with_owner([](const Owner& owner) { play_with_each_engine(owner, 1); });
}

TEST(Queue, MatchesAModelWithTwoDevices)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner(with_devices(2), [](const Owner& owner) {
        const PrimaryContext second(1);
        play_with_each_engine(owner, 2);
    });
}

// A new queue trusts the kernel, so each game has batches to withdraw.
void play_with_every_sm_held(const Owner& owner, int devices, uint64_t games)
{
    std::deque<PrimaryContext> contexts;
    std::deque<WaitingKernel> kernels;
    for (int device = 0; device < devices; ++device) {
        contexts.emplace_back(device);
        kernels.emplace_back();
    }
    const auto on_each_device = [&](const std::function<void(WaitingKernel&)>& act) {
        for (int device = 0; device < devices; ++device) {
            const PrimaryContext context(device);
            act(kernels[device]);
        }
    };
    for (uint64_t seed = 1; seed <= games; ++seed) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        Game game(owner, std::nullopt, seed, devices, seed % 3 == 0 ? Zones::apart : Zones::shared);
        game.refill();
        game.play(seed % 2 == 0 ? 0 : 10);
        const std::chrono::seconds limit = on_simcuda() ? ample_time : 5s;
        on_each_device([&](WaitingKernel& kernel) { kernel.start({limit, true}); });
        game.play(100);

        // What was withdrawn runs after this, and would bring old bytes back.
        game.refill();
        on_each_device([](WaitingKernel& kernel) {
            EXPECT_TRUE(kernel.finish()) << "a transfer waited for an SM";
            EXPECT_CU_OK(cuCtxSynchronize());
        });
        game.compare_all();
        game.play(50);
    }
    EXPECT_GT(counted(Counter::withdrawn_batches), 0);
    while (!kernels.empty()) {
        kernels.pop_back();
        contexts.pop_back();
    }
}

TEST(QueueAlone, MatchesAModelWhileAKernelHoldsEverySm)
{
    with_owner([](const Owner& owner) { play_with_every_sm_held(owner, 1, on_simcuda() ? 6 : 2); });
}

TEST(Queue, MatchesAModelWhileKernelsHoldTwoDevices)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner(with_devices(2), [](const Owner& owner) { play_with_every_sm_held(owner, 2, 4); });
}

TEST(Queue, KeepsTheOrderOfLargeAndSmallTransfers)
{
    with_owner([](const Owner& owner) {
        constexpr size_t size = copy::least_bulk + 2 * mib;
        const PackedRkey key = owner.allocate({.size = size});
        const LegacyBuffer local(size);
        for (const std::optional<Engine> engine : engines) {
            Instance instance;
            const RkeyHandle rkey = instance.unpack(key);
            Copier copier({engine, ample_time, Ticket::complete});
            copy::OpQueue& queue = copier.queue;
            copy::Endpoint endpoint;
            const Bytes bytes = random_bytes(size, counted(Counter::batches));
            local.write(bytes);
            Bytes expected = owner.read(key.bounds);
            const auto put = [&](size_t to, size_t from, size_t length) {
                const copy::Iov part{
                    {local.address() + from, length}, key.bounds.start + to, rkey.get()};
                queue.post(endpoint, Direction::put, {&part, 1}, nullptr);
                std::memcpy(&expected[to], &bytes[from], length);
            };
            put(100, 7, 1000);
            put(3, 9, size - 30);
            put(size - 100, 1, 50);
            put(50, 2, 50);
            Ticket flushed;
            queue.flush(endpoint, &flushed, false);
            EXPECT_TRUE(eventually(
                [&] {
                    queue.progress();
                    return flushed.is_done();
                },
                ample_time));
            EXPECT_TRUE(same_bytes(owner.read(key.bounds), expected));
            queue.close(endpoint);
        }
    });
}

} // namespace
} // namespace ipcx::test
