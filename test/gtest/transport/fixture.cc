#include "gtest/transport/fixture.h"

#include <ucm/api/ucm.h>
#include <ucs/config/global_opts.h>
#include <ucs/vfs/base/vfs_obj.h>

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace ipcx::test {
namespace {

using namespace std::string_literals;

constexpr uint64_t guard_seed = 0x6a7d;

size_t whole_chunks(size_t size)
{
    return (size + 2 * mib - 1) / (2 * mib) * (2 * mib);
}

// Of different sizes, and at least three.
std::vector<size_t> chunk_sizes_for(size_t size)
{
    std::vector<size_t> sizes;
    for (size_t total = 0; total < size || sizes.size() < 3; total += sizes.back()) {
        sizes.push_back(sizes.size() % 3 == 1 ? 4 * mib : 2 * mib);
    }
    return sizes;
}

bool is_mapped_when_used_again(Memory kind)
{
    return kind == Memory::vmm || kind == Memory::chunked_vmm;
}

int device_of(const Rank& rank)
{
    std::array devices{0, 0};
    if (const char* const named = std::getenv("IPCX_TEST_DEVICES")) {
        std::istringstream text(named);
        text >> devices[0];
        text.ignore() >> devices[1];
    }
    return devices.at(rank.index() % 2);
}

// What each of this process's descriptors refers to.
std::vector<std::string> open_files()
{
    std::vector<std::string> targets;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code closed_meanwhile;
        targets.push_back(std::filesystem::read_symlink(entry, closed_meanwhile));
    }
    return targets;
}

// What a rank must have given back by its end. A real driver opens descriptors of other kinds as it
// goes.
struct Holdings {
    size_t sockets = count_descriptors("socket:");
    std::vector<std::string> all_descriptors =
        on_simcuda() ? open_files() : std::vector<std::string>();
    size_t threads = threads_named("ipcx-").size();
    CUcontext context = current_context();
    simcuda::Resources resources = on_simcuda() ? simulator::resources() : simcuda::Resources{};

    void expect_same_now() const
    {
        EXPECT_TRUE(eventually([&] { return threads_named("ipcx-").size() == threads; }));
        // ThreadSanitizer opens a file for a moment when it looks at a race that is suppressed.
        Holdings now;
        EXPECT_TRUE(eventually([&] {
            now = Holdings();
            return now.all_descriptors.size() == all_descriptors.size();
        })) << testing::PrintToString(now.all_descriptors)
            << " after " << testing::PrintToString(all_descriptors);
        EXPECT_EQ(now.sockets, sockets);
        EXPECT_EQ(now.context, context);
        // These stay while their context does. Process.UcxMayCloseAndOpenAgain counts them.
        EXPECT_LE(now.resources.modules, resources.modules + now.resources.active_contexts);
        now.resources.modules = resources.modules;
        now.resources.streams = resources.streams;
        now.resources.pinned_bytes = resources.pinned_bytes;
        EXPECT_EQ(now.resources, resources);
        EXPECT_EQ(counter("mapped_regions"), 0);
        EXPECT_EQ(counter("mapped_bytes"), 0);
    }
};

// UCX has read these when the test program started, before a rank got its own environment.
void apply_global_settings()
{
    for (const std::string name : {"LOG_LEVEL", "MEMTYPE_CACHE", "MODULES"}) {
        if (const char* value = std::getenv(("UCX_" + name).c_str())) {
            require_ucs(ucs_global_opts_set_value(name.c_str(), value), name.c_str());
            unsetenv(("UCX_" + name).c_str());
        }
    }
    hurry_ucms_own_patches();
    if (const char* mode = std::getenv("UCX_MEM_CUDA_HOOK_MODE"); mode && mode == "none"s) {
        ucm_global_opts.cuda_hook_modes = 0;
        unsetenv("UCX_MEM_CUDA_HOOK_MODE");
    }
}

void expect_messages(const Scenario& scenario, const RunResult& result)
{
    std::string all;
    for (const std::string& output : result.output) {
        all += output;
    }
    for (const std::string& message : scenario.messages) {
        EXPECT_NE(count_of(all, message), 0) << "nobody said '" << message << "' in:\n" << all;
    }
    std::istringstream lines(all);
    for (std::string line; !scenario.allows_other_messages && std::getline(lines, line);) {
        const bool complains = count_of(line, "UCX  WARN") + count_of(line, "UCX  ERROR") +
                                   count_of(line, "simcuda:") !=
                               0;
        EXPECT_TRUE(!complains || std::ranges::any_of(scenario.messages,
                                                      [&](const auto& message) {
                                                          return count_of(line, message) != 0;
                                                      }))
            << "unexpected: " << line;
    }
}

} // namespace

const char* name_of(Memory kind)
{
    return std::array{"legacy",      "vmm",          "chunked_vmm", "pool",   "default_pool",
                      "private_vmm", "private_pool", "managed",     "pinned", "pageable"}
        .at(static_cast<size_t>(kind));
}

std::unique_ptr<Buffer> allocate(Memory kind, size_t size)
{
    switch (kind) {
    case Memory::legacy:
        return std::make_unique<LegacyBuffer>(size);
    case Memory::vmm:
        return std::make_unique<VmmBuffer>(std::vector{whole_chunks(size)});
    case Memory::chunked_vmm:
        return std::make_unique<VmmBuffer>(chunk_sizes_for(size));
    case Memory::pool:
        return std::make_unique<PoolBuffer>(size, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    case Memory::default_pool:
        return std::make_unique<PoolBuffer>(size, default_pool());
    case Memory::private_vmm:
        return std::make_unique<VmmBuffer>(std::vector{whole_chunks(size)},
                                           CU_MEM_HANDLE_TYPE_NONE);
    case Memory::private_pool:
        return std::make_unique<PoolBuffer>(size, CU_MEM_HANDLE_TYPE_NONE);
    case Memory::pinned:
        return std::make_unique<PinnedBuffer>(size);
    case Memory::pageable:
        return std::make_unique<PageableBuffer>(size);
    case Memory::managed:
        break;
    }
    return std::make_unique<ManagedBuffer>(size);
}

// A buffer in chunked memory starts just before a seam.
Checked::Checked(size_t size, uint64_t seed, Memory kind, size_t misalignment)
    : start_((kind == Memory::chunked_vmm ? 2 * mib - guard : guard) + misalignment), size_(size),
      buffer_(allocate(kind, start_ + size + guard)), model_(size + 2 * guard)
{
    std::ranges::copy(random_bytes(guard, guard_seed), model_.begin());
    std::ranges::copy(random_bytes(guard, guard_seed), model_.end() - guard);
    expect_seed(seed);
    write_device(address() - guard, model_);
}

void Checked::expect(std::span<const uint8_t> bytes, size_t offset)
{
    std::copy_n(bytes.data(), bytes.size(), model_.data() + guard + offset);
}

testing::AssertionResult Checked::is_as_expected() const
{
    return same_bytes(read_device(address() - guard, model_.size()), model_);
}

uint64_t counter(const std::string& name)
{
    ucs_string_buffer_t text;
    ucs_string_buffer_init(&text);
    // There is no such file until the transport has been opened.
    const bool exists = ucs_vfs_path_read_file(("/ipcx/" + name).c_str(), &text) == UCS_OK;
    const uint64_t value = exists ? std::stoull(ucs_string_buffer_cstr(&text)) : 0;
    ucs_string_buffer_cleanup(&text);
    ucs_vfs_path_info_t directory{};
    EXPECT_TRUE(exists || ucs_vfs_path_get_info("/ipcx", &directory) != UCS_OK) << name;
    return value;
}

uint64_t bytes_moved()
{
    return counter("kernel_bytes") + counter("driver_bytes") + counter("bounce_bytes");
}

uint64_t bytes_moved(Memory kind)
{
    return counter(std::string(name_of(kind == Memory::chunked_vmm ? Memory::vmm : kind)) +
                   "_bytes");
}

size_t count_of(const std::string& text, const std::string& part)
{
    size_t count = 0;
    for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) {
        ++count;
    }
    return count;
}

size_t count_descriptors(const std::string& kind)
{
    return std::ranges::count_if(open_files(), [&](const std::string& target) {
        return target.find(kind) != std::string::npos;
    });
}

// UCM may be writing the entry.
[[gnu::no_sanitize("thread")]] bool is_patched(const char* call)
{
    const auto* const entry = static_cast<const volatile uint8_t*>(dlsym(RTLD_DEFAULT, call));
#ifdef __x86_64__
    return entry[0] == 0xe9 || (entry[0] == 0x48 && entry[1] == 0xb8);
#else
    skip_test("the test knows only the patches for x86-64");
#endif
}

ProcessWide& process_wide_of_module()
{
    void* const module = dlopen("libuct_ipcx.so.0", RTLD_LAZY | RTLD_NOLOAD);
    const auto query = reinterpret_cast<void* (*)()>(dlsym(module, "ipcx_process_wide_v1"));
    return *static_cast<ProcessWide*>(query());
}

bool patches_are_in_place()
{
    Mutex& patching = process_wide_of_module().patching;
    const bool is_free = patching.try_lock();
    if (is_free) {
        patching.unlock();
    }
    return is_free;
}

RunResult run_scenario(Scenario scenario, const RankBody& body)
{
    Environment& environment = scenario.options.environment;
    environment.try_emplace("UCX_TLS", std::nullopt);
    environment.try_emplace("UCX_NET_DEVICES", "lo");
    RunResult result = run_ranks(scenario.ranks, scenario.options, [&](Rank& rank) {
        apply_global_settings();
        REQUIRE_CU_OK(cuInit(0));
        std::optional<PrimaryContext> context;
        if (!scenario.makes_own_contexts) {
            context.emplace(device_of(rank));
        }
        const Holdings before;
        body(rank);
        if (scenario.checks_for_leaks) {
            before.expect_same_now();
        }
    });
    if (result.passed) {
        expect_messages(scenario, result);
    }
    return result;
}

RunResult run_nodes(Scenario scenario, const NodeOptions& options,
                    const std::function<void(Node&)>& body)
{
    return run_scenario(std::move(scenario), [&](Rank& rank) {
        Node node(rank, options);
        body(node);
    });
}

Scenario BesideBuiltin::as_users_have_it(Scenario scenario)
{
    Environment& environment = scenario.options.environment;
    if (!over_ipcx()) {
        environment["UCX_CUDA_IPCX_ENABLE"] = "n";
        // As it is with NVLink. Otherwise its gets go through host memory, and puts pass them.
        environment.try_emplace("UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on");
        scenario.checks_for_leaks = false;
    }
    return scenario;
}

void BesideBuiltin::run(Scenario scenario, const NodeOptions& options,
                        const std::function<void(Node&)>& body)
{
    run_nodes(as_users_have_it(std::move(scenario)), options, [&](Node& node) {
        EXPECT_TRUE(node.worker.has_lane(node.ep(), over_ipcx() ? "cuda_ipcx" : "cuda_ipc"));
        body(node);
        EXPECT_TRUE(!over_ipcx() || counter("fallbacks") == 0);
    });
}

void BesideBuiltin::run_by_proxy(const std::function<void(Node&)>& body)
{
    run_nodes(as_users_have_it({}), [&](Node& node) {
        body(node);
        EXPECT_TRUE(!over_ipcx() || node.rank.index() == owner || counter("proxy_bytes") != 0);
    });
}

void get_until_direct(const Remote& remote, CUdeviceptr to, size_t size, size_t offset)
{
    const auto direct_bytes = [] {
        return counter("legacy_bytes") + counter("vmm_bytes") + counter("pool_bytes");
    };
    ucs_status_t status = UCS_OK;
    const auto has_ended = [&] {
        const uint64_t by_proxy = counter("proxy_bytes");
        const uint64_t before = direct_bytes();
        status = remote.get(to, size, offset);
        return status != UCS_OK ||
               (counter("proxy_bytes") == by_proxy && direct_bytes() - before >= size);
    };
    // A real driver maps chunks slowly while other tests use it. simcuda's limit is too short for
    // ipcx to retry a mapping that has failed, so that such a failure shows there.
    EXPECT_TRUE(eventually(has_ended, std::chrono::seconds(on_simcuda() ? 10 : 40)));
    EXPECT_EQ(status, UCS_OK);
}

void map_each_others(const Node& node, CUdeviceptr own, size_t size)
{
    const Exposed exposed(node.context, own, size);
    exposed.key().send(node.rank, node.rank.other());
    map_in_advance(node.ep(), PackedKey::receive(node.rank, node.rank.other()));
    node.barrier();
}

bool pass_message(const Node& node, size_t size, uint64_t seed, Memory from, Memory to)
{
    const bool sends = node.rank.index() == 0;
    const uint64_t before = bytes_moved();
    Checked buffer(size, sends ? seed : ~seed, sends ? from : to, seed % 16);
    if (is_mapped_when_used_again(from) || is_mapped_when_used_again(to)) {
        map_each_others(node, buffer.address(), size);
    }
    if (sends) {
        EXPECT_EQ(node.send(buffer.address(), size), UCS_OK);
    } else {
        EXPECT_EQ(node.receive(buffer.address(), size), UCS_OK);
        buffer.expect_seed(seed);
    }
    node.barrier();
    EXPECT_TRUE(buffer.is_as_expected()) << size << " bytes";
    return sum_of_both(node, bytes_moved() - before) == size;
}

void skip_if_messages_cannot_be_put()
{
    if (!on_simcuda()) {
        run_nodes({.options = messages_are_put}, [](Node& node) {
            pass_message(node, mib, 1);
            if (sum_of_both(node, node.rank.index() == 0 ? bytes_moved() : 0) == 0) {
                skip_test("with NVLink the built-in always gets");
            }
        });
    }
}

bool get_and_put(const Node& node, Memory local, Memory remote_kind, size_t size)
{
    const bool initiates = node.rank.index() == 0;
    const uint64_t before = bytes_moved();
    Checked buffer(size, node.rank.index(), initiates ? local : remote_kind, 3 + node.rank.index());
    if (initiates) {
        const Remote remote = mapped_remote(node);
        Checked fetched(size, 7, local, 9);
        EXPECT_EQ(remote.get(fetched.address(), size), UCS_OK);
        EXPECT_EQ(remote.put(buffer.address(), size), UCS_OK);
        fetched.expect_seed(1);
        EXPECT_TRUE(fetched.is_as_expected());
    } else {
        offer(node, buffer.address(), size);
    }
    node.barrier();
    node.withdraw_offers();
    buffer.expect_seed(0);
    EXPECT_TRUE(buffer.is_as_expected());
    return sum_of_both(node, bytes_moved() - before) == 2 * size;
}

size_t longest_eager_send(const Node& node, uint32_t flags, Memory kind)
{
    const std::unique_ptr<Buffer> allocated = allocate(kind, mib);
    const Buffer& buffer = *allocated;
    ucp_request_param_t params{};
    params.op_attr_mask = flags;
    size_t eager = 0;
    for (size_t too_long = buffer.size(); too_long - eager > 1;) {
        const size_t size = (eager + too_long) / 2;
        ucs_status_ptr_t request = nullptr;
        bool has_ended = false;
        if (node.rank.index() == 0) {
            request = ucp_tag_send_nbx(node.ep(), buffer.pointer(), size, 0, &params);
            EXPECT_EQ(node.worker.flush(node.ep()), UCS_OK);
            has_ended = request == nullptr || ucp_request_check_status(request) == UCS_OK;
        }
        node.barrier();
        EXPECT_EQ(node.rank.index() == 0 ? node.worker.wait(request)
                                         : node.receive(buffer.address(), size),
                  UCS_OK);
        node.barrier();
        (sum_of_both(node, has_ended ? 1 : 0) != 0 ? eager : too_long) = size;
    }
    return eager;
}

bool eventually(const Worker& worker, const std::function<bool()>& condition)
{
    return eventually([&] {
        worker.progress();
        return condition();
    });
}

uint64_t sum_of_both(const Node& node, uint64_t own)
{
    node.rank.send(node.rank.other(), own);
    return own + node.rank.receive<uint64_t>(node.rank.other());
}

} // namespace ipcx::test
