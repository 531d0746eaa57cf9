// The control channel with callers and owners that misbehave. They need no GPU to show it, and a
// context is slow to make on one.
#include "gtest/unit/fixture.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <fstream>

namespace ipcx::test {
namespace {

using channel::Message;
using channel::Refusal;
using channel::Type;

constexpr Shape two_chunks{HandleType::vmm, 2};
constexpr uid_t nobody = 65534;

// Speaks to a key's owner without the help of a Channel.
class Caller {
public:
    explicit Caller(const PackedRkey& key) : socket_(channel::connect_to(key.exporter, "")) {}
    explicit Caller(ipcx::Descriptor socket) : socket_(std::move(socket)) {}

    bool send(std::span<const std::byte> bytes) const
    {
        return channel::send_datagram(socket_, bytes, {}) == channel::Io::done;
    }

    // Nothing at the end of file.
    std::optional<Message> receive() const
    {
        std::vector<std::byte> storage(channel::max_message_size);
        std::span<std::byte> bytes = storage;
        std::vector<ipcx::Descriptor> descriptors;
        channel::Io io{};
        EXPECT_TRUE(eventually([&] {
            io = channel::receive_datagram(socket_, bytes, descriptors);
            return io != channel::Io::would_block;
        }));
        Refusal refusal{};
        auto message = io == channel::Io::done ? channel::decode(bytes, refusal) : std::nullopt;
        if (message) {
            message->descriptors = std::move(descriptors);
        }
        return message;
    }

    void expect_only_refusal(Refusal refusal) const
    {
        const std::optional<Message> answer = receive();
        ASSERT_TRUE(answer);
        EXPECT_EQ(answer->header.type, Type::refused);
        EXPECT_STREQ(describe(static_cast<Refusal>(answer->header.value)), describe(refusal));
        EXPECT_TRUE(answer->descriptors.empty());
        EXPECT_FALSE(receive());
    }

    bool has_room_within(std::chrono::milliseconds limit) const
    {
        pollfd wanted{socket_.get(), POLLOUT, 0};
        return poll(&wanted, 1, static_cast<int>(limit.count())) > 0;
    }

private:
    ipcx::Descriptor socket_;
};

// Earns a descriptor, unless it is changed.
Message request_for(const PackedRkey& key)
{
    Message request(Type::export_chunks);
    request.header.sequence = 1;
    request.header.token = key.token;
    request.chunks.push_back({{key.bounds.start, chunk_size}, key.token.newest});
    return request;
}

void expect_others_are_served(const Owner& owner)
{
    Instance instance;
    EXPECT_TRUE(shows_owners_bytes(instance.unpack(owner.allocate(two_chunks)), owner));
}

// For after the callers have gone.
void expect_descriptors_return(const Owner& owner, size_t baseline)
{
    EXPECT_TRUE(eventually([&] { return owner.open_descriptors() == baseline; }));
}

DispatcherSettings with_timeout(Duration timeout)
{
    DispatcherSettings settings = patient_settings();
    settings.channel.timeout = timeout;
    return settings;
}

TEST(Channel, GivesAnotherUserNothing)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const PackedRkey key = owner.allocate(two_chunks);
        // An importer of ours would not even speak to another user, so this one connects by hand.
        const ipcx::Descriptor honest = channel::connect_to(key.exporter, "");
        sockaddr_storage address{};
        socklen_t size = sizeof(address);
        checked(getpeername(honest.get(), reinterpret_cast<sockaddr*>(&address), &size), "name");
        if (geteuid() != 0 || seteuid(nobody) != 0) {
            skip_test("only root can become another user");
        }
        EXPECT_THROW(channel::connect_to(key.exporter, ""), Error);
        ipcx::Descriptor foreign(socket(AF_UNIX, SOCK_SEQPACKET, 0));
        checked(connect(foreign.get(), reinterpret_cast<sockaddr*>(&address), size), "connect");
        checked(seteuid(0), "seteuid");

        const Caller caller(std::move(foreign));
        caller.send(encode(request_for(key)));
        caller.expect_only_refusal(Refusal::other_user);
        expect_others_are_served(owner);
    });
}

TEST(Channel, GivesOnlyWhatTheSecretCovers)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const Span whole = owner.allocate(two_chunks).bounds;
        const PackedRkey key = owner.key_for({whole.start, chunk_size});
        for (const auto change : std::initializer_list<void (*)(channel::AccessToken&)>{
                 [](channel::AccessToken& token) { token.mac = 0; },
                 [](channel::AccessToken& token) { token.span.start += chunk_size; },
                 [](channel::AccessToken& token) { token.span.length += chunk_size; },
                 [](channel::AccessToken& token) { ++token.digest; },
                 [](channel::AccessToken& token) { ++token.newest; }}) {
            Message request = request_for(key);
            change(request.header.token);
            const Caller caller(key);
            caller.send(encode(request));
            caller.expect_only_refusal(Refusal::wrong_mac);
        }

        const Caller caller(key);
        const auto descriptors_for = [&](uint64_t address) {
            Message request = request_for(key);
            request.chunks.front().span.start = address;
            caller.send(encode(request));
            return caller.receive().value().descriptors.size();
        };
        EXPECT_EQ(descriptors_for(whole.start), 1);
        EXPECT_EQ(descriptors_for(whole.start + chunk_size), 0) << "the next chunk";
        owner.replace_chunk(whole.start);
        EXPECT_EQ(descriptors_for(whole.start), 0) << "newer memory at the same address";

        // The chunk beside this key's is now the older of the two.
        const PackedRkey newer = owner.key_for({whole.start, chunk_size});
        Message request = request_for(newer);
        request.chunks.front().span.start += chunk_size;
        caller.send(encode(request));
        EXPECT_TRUE(caller.receive().value().descriptors.empty());
    });
}

// Otherwise the mapping's old keys would work again.
TEST(Channel, HonoursNoUserMappingThatHasEndedThoughAKeyIsPackedForIt)
{
    run_ranks(1, [](Rank&) {
        const PrimaryContext context;
        const PinnedBuffer buffer(kib);
        Instance instance(with_timeout(1s));
        exporter::Exporter& exporter = instance.dispatcher.exporter;
        exporter::Memh memh(exporter.credentials(), {buffer.address(), kib}, {false, true});
        constexpr uint64_t mapping = 7;
        PackedRkey key;
        exporter.registrations().add_user_mapping(mapping, memh.span());
        exporter.pack(memh, memh.span(), &key, mapping);
        EXPECT_TRUE(exporter.registrations().has(mapping));
        exporter.registrations().remove_user_mapping(mapping);
        exporter.pack(memh, memh.span(), &key, mapping);
        EXPECT_FALSE(exporter.registrations().has(mapping));
    });
}

TEST(Channel, RefusesOtherVersionsAndGarbledMessages)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const PackedRkey key = owner.allocate(two_chunks);
        const size_t descriptors = owner.open_descriptors();
        const auto expect_refused = [&](const char* what, std::span<const std::byte> bytes,
                                        Refusal refusal = Refusal::garbled) {
            SCOPED_TRACE(what);
            const Caller caller(key);
            EXPECT_TRUE(caller.send(bytes));
            caller.expect_only_refusal(refusal);
        };
        const auto changed = [&](void (*change)(Message&)) {
            Message request = request_for(key);
            change(request);
            return encode(request);
        };
        expect_refused("version", changed([](Message& next) { ++next.header.version; }),
                       Refusal::other_version);
        expect_refused("type", changed([](Message& bad) { bad.header.type = Type{200}; }));
        expect_refused("notice", changed([](Message& bad) { bad.header.type = Type::freed; }));
        expect_refused("empty item", changed([](Message& bad) { bad.chunks[0].span.length = 0; }));
        expect_refused("wrap", changed([](Message& bad) { bad.chunks[0].span.length = ~0UL; }));
        expect_refused("too many items", changed([](Message& bad) {
                           bad.chunks.resize(channel::max_chunks_in_message + 1, bad.chunks[0]);
                       }));
        std::vector<std::byte> bytes = encode(request_for(key));
        for (const size_t size : {bytes.size() + 1, 4 * channel::max_message_size, bytes.size() - 1,
                                  sizeof(channel::Header) - 1, size_t{1}}) {
            bytes.resize(size);
            expect_refused("size", bytes);
        }
        expect_others_are_served(owner);
        expect_descriptors_return(owner, descriptors);
    });
}

TEST(Channel, ServesOthersWhileCallersSayNothingOrNeverRead)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const PackedRkey key = owner.allocate(two_chunks);
        const size_t descriptors = owner.open_descriptors();
        {
            const Caller silent(key);
            const Caller deaf(key);
            const std::vector<std::byte> request = encode(request_for(key));
            size_t sent = 0;
            while (deaf.send(request) || deaf.has_room_within(100ms)) {
                ASSERT_LT(++sent, 100'000) << "the owner queues answers without end";
            }
            expect_others_are_served(owner);
            EXPECT_TRUE(eventually([&] { return owner.open_descriptors() <= descriptors + 3; }));
        }
        expect_descriptors_return(owner, descriptors);
    });
}

TEST(Channel, DropsCallersThatSayNothing)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const PackedRkey key = owner.allocate(two_chunks);
        std::vector<Caller> crowd;
        while (crowd.size() < 300) {
            crowd.emplace_back(key);
        }
        crowd.front().expect_only_refusal(Refusal::overloaded);
        expect_others_are_served(owner);

        owner.restart("", 20ms);
        Caller(owner.key_for(key.bounds)).expect_only_refusal(Refusal::overloaded);
    });
}

TEST(Channel, DoesNotBlameACallerForItsOwnDelay)
{
    SKIP_UNLESS_SIMCUDA();
    run_ranks(1, [](Rank&) {
        const PrimaryContext context;
        const VmmBuffer buffer({chunk_size});
        constexpr auto timeout = 300ms;
        Instance instance(with_timeout(timeout));
        exporter::Memh memh(instance.dispatcher.exporter.credentials(),
                            {buffer.address(), buffer.size()});
        PackedRkey key;
        instance.dispatcher.exporter.pack(memh, memh.span(), &key);
        const std::vector<std::byte> request = encode(request_for(key));

        // While the thread is held up in the driver, a caller speaks in good time.
        const Time start = Clock::now();
        const Caller waiting(key);
        std::atomic<bool> held_up = false;
        std::atomic<bool> has_spoken = false;
        const simulator::ScopedHook slow(
            "cuMemExportToShareableHandle", simcuda::Moment::before, [&](const char*) {
                if (!held_up.exchange(true)) {
                    EXPECT_TRUE(eventually([&] { return has_spoken.load(); }));
                    std::this_thread::sleep_for(timeout);
                }
            });
        const Caller first(key);
        first.send(request);
        const bool in_time = eventually([&] { return held_up.load(); }, timeout) &&
                             waiting.send(request) && Clock::now() - start < timeout;
        has_spoken = true;
        if (!in_time) {
            skip_test("this machine is too busy for a caller to speak in time");
        }
        EXPECT_EQ(waiting.receive().value().descriptors.size(), 1);
    });
}

TEST(Channel, WaitsOnceForAStoppedOwner)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const PackedRkey legacy = owner.allocate({});
        const PackedRkey vmm = owner.allocate(two_chunks);
        const uint64_t stamp = owner.stamp_at(legacy.bounds.start);
        constexpr Duration timeout = 300ms;
        constexpr int tries = 50;
        Instance instance(with_timeout(timeout));
        owner.stop();
        const Time start = Clock::now();
        for (int i = 0; i < tries; ++i) {
            EXPECT_FALSE(instance.unpack(vmm));
        }
        EXPECT_GE(Clock::now() - start, timeout);
        EXPECT_LT(Clock::now() - start, timeout * tries / 2);
        EXPECT_TRUE(one_mentions(take_messages(log::Level::diag), {"UCX_CUDA_IPCX_TIMEOUT"}));
        const RkeyHandle rkey = instance.unpack(legacy);
        ASSERT_TRUE(rkey);
        EXPECT_EQ(stamp_through(*rkey, legacy.bounds.start), stamp);

        owner.resume();
        EXPECT_TRUE(eventually([&] { return instance.unpack(vmm) != nullptr; }));
    });
}

TEST(Channel, AsksAnAnswerOnlyToAFreeThatIsWorthWaitingFor)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const auto asks = [&](const Shape& shape, Hooks hooks) {
            const PackedRkey key = owner.allocate(shape);
            const Caller caller(key);
            Message subscribe = request_for(key);
            subscribe.header.type = Type::subscribe;
            subscribe.chunks.front().span = key.token.span;
            caller.send(encode(subscribe));
            EXPECT_EQ(caller.receive().value().header.result, channel::Result::ok);
            owner.free(key, hooks);
            const channel::Header notice = caller.receive().value().header;
            EXPECT_EQ(notice.type, Type::freed);
            return notice.sequence != 0;
        };
        constexpr Shape large{.size = least_large_allocation};
        owner.restart("", 100ms);
        EXPECT_TRUE(asks({HandleType::vmm}, Hooks::on));
        EXPECT_TRUE(asks(large, Hooks::on));
        EXPECT_FALSE(asks(large, Hooks::in_stream));
        EXPECT_FALSE(asks({HandleType::legacy}, Hooks::on));
        EXPECT_FALSE(asks({HandleType::pool}, Hooks::on));
    });
}

TEST(Channel, TellsANewImporterOfKeysThatWereWithdrawnBeforeItCame)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const PackedRkey key = owner.allocate({});
        owner.run([address = key.bounds.start](Holdings& holdings) {
            holdings.instance->dispatcher.exporter.invalidate(*holdings.at(address).memh);
        });
        Instance instance;
        const RkeyHandle rkey = instance.unpack(key);
        ASSERT_TRUE(rkey);
        EXPECT_EQ(rkey->check(key.bounds), Status::freed);
    });
}

// The driver opens the handle of a small allocation for as long as a neighbour keeps their block.
TEST(Channel, WithAStoppedOwnerLetsNoOldKeyLastOrDisplaceNewerMemory)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        constexpr Shape small{.size = 64 * kib};
        owner.allocate(small);
        const PackedRkey replaced = owner.allocate(small);
        const PackedRkey freed = owner.allocate(small);
        owner.free(replaced);
        const PackedRkey newer = owner.allocate(small);
        owner.free(freed);
        ASSERT_EQ(newer.bounds, replaced.bounds);
        Instance instance(with_timeout(300ms));
        const RkeyHandle rkey = instance.unpack(newer);

        owner.stop();
        const RkeyHandle outdated = instance.unpack(replaced);
        const RkeyHandle unconfirmed = instance.unpack(freed);
        owner.resume();
        ASSERT_TRUE(outdated && unconfirmed);
        EXPECT_EQ(outdated->check(replaced.bounds), Status::freed);
        EXPECT_TRUE(eventually([&] { return unconfirmed->check(freed.bounds) == Status::freed; }));
        EXPECT_TRUE(shows_owners_bytes(rkey, owner));
    });
}

TEST(Channel, ShowsTheEndOfAnOwnerThatNeverAnswered)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner(with_mortal_owner(), [](const Owner& owner) {
        const PackedRkey key = owner.allocate({});
        Instance instance(with_timeout(20ms));
        owner.stop();
        const RkeyHandle rkey = instance.unpack(key);
        ASSERT_TRUE(rkey);
        owner.kill();
        EXPECT_TRUE(mapped_regions_become(0));
        EXPECT_EQ(rkey->check(key.bounds), Status::peer_gone);
    });
}

TEST(Channel, ThatIsRefusedLeavesNoMappingUnwatched)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        for (const Shape& shape : each_kind) {
            SCOPED_TRACE(shape);
            Instance instance;
            const PackedRkey idle = owner.allocate(shape);
            const PackedRkey held = owner.allocate(shape);
            instance.unpack(idle);
            RkeyHandle rkey = instance.unpack(held);
            instance.dispatcher.channel.connect(held.exporter)->refuse(Refusal::overloaded);
            EXPECT_TRUE(mapped_regions_become(1));
            EXPECT_TRUE(shows_owners_bytes(instance.unpack(held), owner));
            EXPECT_TRUE(shows_owners_bytes(rkey, owner));
            rkey.reset();
            EXPECT_TRUE(mapped_regions_become(0));

            EXPECT_TRUE(shows_owners_bytes(instance.unpack(idle), owner));
            owner.free(idle);
            EXPECT_TRUE(mapped_regions_become(0));
        }
    });
}

TEST(Channel, TellsAGoodbyeFromADeath)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner(with_mortal_owner(), [](const Owner& owner) {
        Instance instance;
        const PackedRkey first = owner.allocate(two_chunks);
        EXPECT_TRUE(instance.unpack(first));
        owner.restart();
        EXPECT_TRUE(mapped_regions_become(0));
        EXPECT_FALSE(instance.dispatcher.failed_peers.contains(first.exporter));

        const PackedRkey second = owner.key_for(first.bounds);
        EXPECT_TRUE(instance.unpack(second));
        owner.kill();
        EXPECT_TRUE(mapped_regions_become(0));
        EXPECT_TRUE(instance.dispatcher.failed_peers.contains(second.exporter));
        EXPECT_EQ(instance.unpack(second)->check(second.bounds), Status::peer_gone);
    });
}

class TemporaryFolder {
public:
    TemporaryFolder() { checked(mkdtemp(path_.data()) != nullptr ? 0 : -1, "mkdtemp"); }
    TemporaryFolder(const TemporaryFolder&) = delete;
    TemporaryFolder& operator=(const TemporaryFolder&) = delete;
    ~TemporaryFolder() { std::filesystem::remove_all(path_); }

    const std::string& path() const { return path_; }

private:
    std::string path_ = testing::TempDir() + "ipcx-XXXXXX";
};

TEST(Channel, CrossesNetworkNamespacesThroughADirectoryOfAnyLength)
{
    SKIP_UNLESS_SIMCUDA();
    const TemporaryFolder folder;
    RunOptions options = with_devices(1);
    options.network_namespaces = true;
    with_owner(options, [&](const Owner& owner) {
        const Span span = owner.allocate(two_chunks).bounds;
        {
            Instance instance;
            for (const Shape& shape : {Shape{}, Shape{HandleType::vmm, 1, by_fabric},
                                       Shape{HandleType::pool, 1, by_fabric}}) {
                EXPECT_TRUE(shows_owners_bytes(instance.unpack(owner.allocate(shape)), owner));
            }
            const Lines warnings = take_messages();
            EXPECT_EQ(warnings.size(), 1);
            EXPECT_TRUE(one_mentions(warnings, {"UCX_CUDA_IPCX_DIR"}));
            EXPECT_FALSE(instance.unpack(owner.key_for(span)));
            EXPECT_FALSE(instance.unpack(owner.allocate({HandleType::pool})));
            EXPECT_EQ(take_messages().size(), 0);
        }
        // A socket's path holds 107 bytes, of which its own name takes 38.
        for (const size_t length : {68, 69, 70, 71, 240}) {
            SCOPED_TRACE(length);
            DispatcherSettings settings = patient_settings();
            std::string& directory = settings.channel.directory = folder.path() + "/d";
            directory.resize(std::max(length, directory.size()), 'd');
            std::filesystem::create_directory(directory);
            owner.restart(directory);
            Instance instance(settings);
            EXPECT_TRUE(shows_owners_bytes(instance.unpack(owner.key_for(span)), owner));
            EXPECT_EQ(std::filesystem::directory_iterator(directory)->status().permissions(),
                      std::filesystem::perms(S_IRUSR | S_IWUSR));
            owner.restart();
            EXPECT_TRUE(std::filesystem::is_empty(directory));
        }
    });
}

TEST(Channel, WarnsOnceOfAMissingDirectoryAndDoesWithout)
{
    SKIP_UNLESS_SIMCUDA();
    const TemporaryFolder folder;
    with_owner([&](const Owner& owner) {
        for (const size_t length : {4, 200}) {
            DispatcherSettings settings = patient_settings();
            settings.channel.directory = folder.path() + "/" + std::string(length, 'm');
            owner.restart(settings.channel.directory);
            Instance instance(settings);
            for (const Shape& shape : each_kind) {
                EXPECT_TRUE(shows_owners_bytes(instance.unpack(owner.allocate(shape)), owner));
            }
            owner.run([](Holdings&) {
                const Lines warnings = take_messages();
                EXPECT_EQ(warnings.size(), 1);
                EXPECT_TRUE(one_mentions(warnings, {"UCX_CUDA_IPCX_DIR", "No such file"}));
            });
        }
    });
}

// One field of the status of each of ipcx's threads, by the thread's name.
std::map<std::string, std::string> thread_status(const std::string& field)
{
    std::map<std::string, std::string> values;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::ifstream file(task.path() / "status");
        std::map<std::string, std::string> status;
        for (std::string name, value; std::getline(file >> name >> std::ws, value);) {
            status[name] = value;
        }
        if (status["Name:"].starts_with("ipcx-")) {
            values[status["Name:"]] = status[field + ":"];
        }
    }
    return values;
}

// An owner looks for unreported frees four times a second.
void expect_quiet_threads(size_t count, unsigned most_wakes = 0)
{
    EXPECT_TRUE(eventually([&] { return thread_status("State").size() == count; }));
    for (const auto& [name, mask] : thread_status("SigBlk")) {
        for (const int signal : {SIGINT, SIGTERM, SIGALRM, SIGCHLD, SIGUSR1, SIGRTMIN + 1}) {
            EXPECT_EQ(std::stoull(mask, nullptr, 16) >> (signal - 1) & 1, 1) << name << signal;
        }
    }
    const auto wakes = [] {
        uint64_t sum = 0;
        for (const auto& [name, switches] : thread_status("voluntary_ctxt_switches")) {
            sum += std::stoull(switches);
        }
        return sum;
    };
    EXPECT_TRUE(eventually([&] {
        const uint64_t before = wakes();
        std::this_thread::sleep_for(300ms);
        const auto states = thread_status("State");
        return wakes() - before <= most_wakes &&
               std::ranges::all_of(states, [](const auto& each) { return each.second[0] == 'S'; });
    }));
}

TEST(Channel, HasThreadsOnlyOnceUsedAndTheySleepAndTakeNoSignals)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const size_t descriptors = open_descriptors();
        std::optional<Instance> instance(std::in_place);
        EXPECT_TRUE(thread_status("State").empty());
        EXPECT_EQ(open_descriptors(), descriptors);
        for (const Shape& shape : each_kind) {
            EXPECT_TRUE(instance->unpack(owner.allocate(shape)));
        }
        expect_quiet_threads(2);
        owner.run([](Holdings&) { expect_quiet_threads(1, 2); });
        instance.reset();
        EXPECT_TRUE(eventually([] { return thread_status("State").empty(); }));
        EXPECT_EQ(open_descriptors(), descriptors);
    });
}

TEST(Channel, SurvivesAForkWhoseChildHidesNoDeath)
{
    SKIP_UNLESS_SIMCUDA();
    const std::pair<Link, Link> to_child = Link::make_pair();
    with_owner(with_mortal_owner(), [&](const Owner& owner) {
        Instance instance;
        const PackedRkey key = owner.allocate(two_chunks);
        EXPECT_TRUE(instance.unpack(key));
        owner.run([lifeline = to_child.second.fd()](Holdings& holdings) {
            channel::Channel& channel = holdings.instance->dispatcher.channel;
            channel.before_fork();
            if (checked(fork(), "fork") == 0) {
                channel.after_fork_in_child();
                pollfd dismissal{lifeline, POLLIN, 0};
                poll(&dismissal, 1, std::chrono::milliseconds(ample_time).count());
                _exit(0);
            }
            channel.after_fork_in_parent();
        });
        EXPECT_TRUE(shows_owners_bytes(instance.unpack(owner.allocate(two_chunks)), owner));
        expect_others_are_served(owner);

        owner.kill();
        EXPECT_TRUE(
            eventually([&] { return instance.dispatcher.failed_peers.contains(key.exporter); }));
        EXPECT_THROW(Caller{key}, Error);
        to_child.first.write_value(true);
    });
}

} // namespace
} // namespace ipcx::test
