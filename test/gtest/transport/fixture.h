// What every transport test shares: buffers that check themselves, ipcx's counters, and a way to
// run ranks that ends by looking for leaks and unexpected messages.
#pragma once

#include "util/process_wide.h"
#include "gtest/support/threads.h"
#include "gtest/transport/node.h"

#include <array>
#include <future>
#include <thread>

#ifdef __SANITIZE_THREAD__
#define SKIP_WITHOUT_REGISTRATION_CACHE()                                                          \
    GTEST_SKIP() << "UCP's registration cache needs the mmap patches, which are off"
#else
#define SKIP_WITHOUT_REGISTRATION_CACHE() void()
#endif

#ifdef IPCX_CHECKED
#define SKIP_IF_POSTS_ARE_SLOW() GTEST_SKIP() << "each put takes as long as a pause here"
#else
#define SKIP_IF_POSTS_ARE_SLOW() void()
#endif

extern "C" const char device_api_fatbin;

namespace ipcx::test {

// The ranks of a test in which one process maps the memory of another.
inline constexpr int importer = 0;
inline constexpr int owner = 1;

enum class Memory {
    legacy,
    vmm,
    chunked_vmm,
    pool,
    default_pool,
    private_vmm,
    private_pool,
    managed,
    pinned,
    pageable
};

inline constexpr std::array shareable_kinds{Memory::legacy, Memory::vmm, Memory::chunked_vmm,
                                            Memory::pool};

inline constexpr size_t chunk_size = 2 * mib; // The least that a VMM chunk can have.

const char* name_of(Memory kind);
std::unique_ptr<Buffer> allocate(Memory kind, size_t size);

// Seeded random bytes between guard bytes, and a model of what they should be.
class Checked {
public:
    static constexpr size_t guard = 256;

    Checked(size_t size, uint64_t seed, Memory kind = Memory::legacy, size_t misalignment = 0);

    CUdeviceptr address(size_t offset = 0) const { return buffer_->address() + start_ + offset; }
    size_t size() const { return size_; }

    // Records that these bytes are to arrive at `offset`.
    void expect(std::span<const uint8_t> bytes, size_t offset = 0);
    void expect_seed(uint64_t seed) { expect(random_bytes(size_, seed)); }

    // Every byte, the guards included.
    testing::AssertionResult is_as_expected() const;

private:
    size_t start_;
    size_t size_;
    std::unique_ptr<Buffer> buffer_;
    Bytes model_;
};

// From UCX's VFS.
uint64_t counter(const std::string& name);
uint64_t bytes_moved();
// The counter of bytes moved to or from this kind of a peer's memory.
uint64_t bytes_moved(Memory kind);

size_t count_of(const std::string& text, const std::string& part);
size_t count_descriptors(const std::string& kind = "");

// Whether a jump has replaced the first instruction of this function of the driver.
bool is_patched(const char* call);

ProcessWide& process_wide_of_module();

// Whether the patches that ipcx has requested so far are finished.
bool patches_are_in_place();

// Begins the call on another thread, in the primary context.
template <typename Call>
auto in_background(Call call)
{
    return std::async(std::launch::async, [call] {
        const PrimaryContext context;
        return call();
    });
}

struct Scenario {
    int ranks = 2;
    RunOptions options{};
    // Each must occur in some rank's output, and no other warning or error may.
    std::vector<std::string> messages{};
    // Otherwise each rank's body starts with the primary context of device 0 current, or with
    // IPCX_TEST_DEVICES=A,B of those in turn.
    bool makes_own_contexts = false;
    bool allows_other_messages = false;
    bool checks_for_leaks = true;
};

// With the settings that users have, unless the scenario says otherwise.
RunResult run_scenario(Scenario scenario, const RankBody& body);

// With a Node in each rank.
RunResult run_nodes(Scenario scenario, const NodeOptions& options,
                    const std::function<void(Node&)>& body);

inline RunResult run_nodes(Scenario scenario, const std::function<void(Node&)>& body)
{
    return run_nodes(std::move(scenario), {}, body);
}

inline RunOptions with(Environment environment)
{
    return {.environment = std::move(environment)};
}

inline const RunOptions by_kernel = with({{"UCX_CUDA_IPCX_ENGINE", "kernel"}});

inline const RunOptions messages_are_got = with({{"UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on"}});
inline const RunOptions messages_are_put = with({{"UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "off"}});

// For tests of what ipcx offers only from UCX 1.`Minor` on.
template <unsigned Minor>
class FromUcx : public testing::Test {
protected:
    void SetUp() override
    {
        if (minor_of_ucx() < Minor) {
            GTEST_SKIP() << "ipcx offers this only from UCX 1." << Minor << " on";
        }
    }
};

// For tests that run twice with users' settings: over ipcx, and as a control without it.
class BesideBuiltin : public testing::TestWithParam<const char*> {
protected:
    static bool over_ipcx() { return std::string_view(GetParam()) == "ipcx"; }

    static Scenario as_users_have_it(Scenario scenario);

    // Also checks that the transport under test has had the traffic.
    static void run(Scenario scenario, const NodeOptions& options,
                    const std::function<void(Node&)>& body);
    static void run(const std::function<void(Node&)>& body) { run({}, {}, body); }

    // The same, where over ipcx the proxy has to carry some of it.
    static void run_by_proxy(const std::function<void(Node&)>& body);
};

#define INSTANTIATE_OVER_BOTH(suite)                                                               \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("ipcx", "builtin"),                          \
                             [](const auto& transport) { return transport.param; })

// Repeats a get until one has gone directly.
void get_until_direct(const Remote& remote, CUdeviceptr to, size_t size, size_t offset = 0);

// Each of the two ranks maps the other's buffer in advance, where that is VMM memory.
void map_each_others(const Node& node, CUdeviceptr own, size_t size);

// The next two map VMM memory in advance; remap_test.cc and first_use_test.cc do not.

// Rank 0 sends seeded bytes to rank 1, which checks them. Returns whether ipcx moved them all,
// whichever rank did it.
bool pass_message(const Node& node, size_t size, uint64_t seed, Memory from = Memory::legacy,
                  Memory to = Memory::legacy);

// With NVLink the built-in has get, whatever UCX_CUDA_IPC_ENABLE_GET_ZCOPY says.
void skip_if_messages_cannot_be_put();

// Rank 0 gets and then overwrites rank 1's buffer. Returns whether ipcx moved all of that.
bool get_and_put(const Node& node, Memory local, Memory remote_kind, size_t size);

// The longest send of rank 0 that ends before its receive is posted. Both ranks learn it.
size_t longest_eager_send(const Node& node, uint32_t flags, Memory kind = Memory::legacy);

// Progresses the worker meanwhile.
bool eventually(const Worker& worker, const std::function<bool()>& condition);

// Over the two ranks.
uint64_t sum_of_both(const Node& node, uint64_t own);

} // namespace ipcx::test
