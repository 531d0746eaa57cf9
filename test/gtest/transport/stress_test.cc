// Four processes of four threads do everything at random against a byte-for-byte model, while one
// is killed and replaced again and again. IPCX_STRESS_SECONDS and IPCX_STRESS_SEED set the run.
#include "gtest/transport/stress_actor.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

namespace ipcx::test::stress {
namespace {

using Clock = std::chrono::steady_clock;

uint64_t from_environment(const char* name, uint64_t otherwise)
{
    const char* text = std::getenv(name);
    return text != nullptr ? std::stoull(text) : otherwise;
}

// Every process that is not killed must make each of these counters rise.
constexpr std::array path_counters = {"legacy_bytes", "vmm_bytes",   "pool_bytes",
                                      "own_bytes",    "proxy_bytes", "reclaimed_bytes"};

bool has_taken_every_path()
{
    return std::ranges::all_of(path_counters, [](const char* name) { return counter(name) != 0; });
}

// The most that this process, and the GPU, held during some time.
struct Peak {
    size_t descriptors = 0;
    size_t host_bytes = 0;
    size_t device_bytes = 0;

    void sample()
    {
        std::ifstream status("/proc/self/status");
        std::string word;
        while (status >> word && word != "RssAnon:") {
        }
        size_t host_kib = 0;
        status >> host_kib;
        size_t free = 0;
        size_t total = 0;
        REQUIRE_CU_OK(cuMemGetInfo(&free, &total));
        descriptors = std::max(descriptors, count_descriptors());
        host_bytes = std::max(host_bytes, host_kib * kib);
        device_bytes = std::max(device_bytes, total - free);
    }
};

void expect_flat(const std::array<Peak, 4>& quarters, int process)
{
    for (const Peak& peak : quarters) {
        std::cout << "stress: process " << process << " peaked at " << peak.descriptors
                  << " descriptors, " << peak.host_bytes / mib << " MiB of host and "
                  << peak.device_bytes / mib << " MiB of device memory\n";
    }
    // The first quarter is for warming up; the margins are for what is alive by chance.
    EXPECT_LE(quarters[3].descriptors, quarters[1].descriptors + 32);
    EXPECT_LE(quarters[3].device_bytes, quarters[1].device_bytes + 256 * mib);
    EXPECT_LE(quarters[3].host_bytes,
              quarters[1].host_bytes + quarters[1].host_bytes / 8 + 16 * mib);
}

void run_process(Board& board, int process, uint64_t seed, Clock::duration length)
{
    mallopt(M_PERTURB, 0xa5); // So that the driver too crashes soon on freed host memory.
    const PrimaryContext context;
    const UcpContext ucp;
    std::vector<std::jthread> running;
    for (int thread = 0; thread < threads; ++thread) {
        running.emplace_back([&, thread] {
            try {
                const PrimaryContext own;
                Actor(board, ucp, process, thread, seed).run();
            } catch (const std::exception& error) {
                ADD_FAILURE() << error.what();
                board.give_up = true;
            }
        });
    }
    std::array<Peak, 4> quarters;
    const Clock::time_point start = Clock::now();
    while (!board.stop && !board.give_up) {
        quarters[std::min<size_t>(3, 4 * (Clock::now() - start) / length)].sample();
        board.has_taken_every_path[process] = has_taken_every_path();
        std::this_thread::sleep_for(50ms);
    }
    running.clear();
    std::cout << "stress: process " << process << " moved " << bytes_moved() / mib << " MiB in "
              << counter("batches") << " batches, with " << counter("cache_misses") << " imports\n";
    for (const char* used : path_counters) {
        EXPECT_NE(counter(used), 0) << used;
    }
    // A short run is still warming up, and is checked only for what is left at its end.
    if (length >= 1min) {
        expect_flat(quarters, process);
    }
    std::cout.flush();
}

// Never touches CUDA itself, so that it can fork.
void replace_victims(Board& board, uint64_t seed, Clock::duration length)
{
    const Clock::time_point end = Clock::now() + length;
    const Clock::duration life = std::min<Clock::duration>(length / 3, 8s);
    constexpr uint64_t least_bursts = 40;
    // On a busy host the run goes on, for up to a minute more, until the survivors have done all.
    const auto goes_on = [&] {
        const bool is_covered =
            std::all_of(board.has_taken_every_path.begin(),
                        board.has_taken_every_path.begin() + victim, std::identity());
        return Clock::now() < (is_covered ? end : end + 1min);
    };
    for (uint64_t lives = 0; !board.give_up && (goes_on() || lives < 2); ++lives) {
        const pid_t child = fork();
        ASSERT_GE(child, 0);
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            run_process(board, victim, seed + lives, length);
            _exit(1);
        }
        const uint64_t before = board.victims_bursts;
        std::this_thread::sleep_for(life);
        EXPECT_TRUE(eventually(
            [&] { return board.victims_bursts >= before + least_bursts || board.give_up; }, 60s));
        ++board.victims_life;
        kill(child, SIGKILL);
        int status = 0;
        waitpid(child, &status, 0);
        EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << "it had ended by itself";
        board.victim_is_dead = true;
        // The survivors let go of what they had with the last one before the next one starts.
        EXPECT_TRUE(
            eventually([&] { return board.mourners == victim * threads || board.give_up; }, 60s));
        board.forget_victim();
    }
    std::cout << "stress: " << board.victims_life / 2 << " peers killed, " << board.bursts
              << " bursts checked, " << board.remaps << " remaps" << std::endl;
    EXPECT_NE(board.remaps, 0);
    board.stop = true;
}

TEST(StressAlone, FourProcessesOfFourThreadsKeepEveryByte)
{
    const std::chrono::seconds length(from_environment("IPCX_STRESS_SECONDS", 4));
    const uint64_t seed = from_environment("IPCX_STRESS_SEED", 1);
    void* shared = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ASSERT_NE(shared, MAP_FAILED);
    Board& board = *new (shared) Board;

    // A process that is killed while it writes to a shared-memory queue would block it for good.
    // A strong fence would block until a peer answers, which may be in a fence itself.
    const RunOptions options{.environment = {{"UCX_TLS", "self,tcp,cuda_copy,cuda_ipcx"},
                                             {"UCX_NET_DEVICES", "lo"},
                                             {"UCX_HANDLE_ERRORS", "bt"},
                                             {"UCX_FENCE_MODE", "weak"}},
                             .time_limit = length + 200s};
    const RunResult result = run_ranks(processes, options, [&](Rank& rank) {
        if (rank.index() == victim) {
            replace_victims(board, seed, length);
            return;
        }
        const size_t sockets = count_descriptors("socket:");
        run_process(board, rank.index(), seed, length);
        if (on_simcuda()) {
            EXPECT_EQ(count_descriptors("socket:"), sockets);
            const simcuda::Resources left = simulator::resources();
            EXPECT_EQ(left, simcuda::Resources{});
        }
        EXPECT_EQ(counter("mapped_regions"), 0);
        EXPECT_EQ(count_descriptors("timerfd"), 0);
    });
    munmap(shared, sizeof(Board));
    for (const std::string& output : result.output) {
        EXPECT_EQ(count_of(output, "leaked") + count_of(output, "simcuda:"), 0) << output;
        std::istringstream lines(output);
        for (std::string line; std::getline(lines, line);) {
            std::cout << (line.starts_with("stress:") ? line + "\n" : "");
        }
    }
}

} // namespace
} // namespace ipcx::test::stress
