// UCX's GPU-side API: a kernel puts into a peer's memory.
#include "gtest/transport/fixture.h"

#include <ucp/api/device/ucp_device_types.h>
#include <ucp/api/device/ucp_host.h>

#include <bit>
#include <cstring>

// buildlib/check-compatibility runs this program with releases of UCX that lack these.
#pragma weak ucp_device_local_mem_list_create
#pragma weak ucp_device_remote_mem_list_create
#pragma weak ucp_device_mem_list_release

asm(".pushsection .rodata\n"
    ".balign 64\n"
    ".globl device_api_fatbin\n"
    "device_api_fatbin: .incbin \"" IPCX_DEVICE_API_FATBIN "\"\n"
    ".popsection\n");

namespace ipcx::test {
namespace {

using MemList = std::unique_ptr<void, decltype(&ucp_device_mem_list_release)>;

template <typename List>
MemList make_list(const Node& node, const ucp_device_mem_list_elem_t& element,
                  ucs_status_t (*create)(const ucp_device_mem_list_params_t*, List**))
{
    ucp_device_mem_list_params_t params{};
    params.field_mask =
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS | UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE |
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS | UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER;
    params.element_size = sizeof(element);
    params.num_elements = 1;
    params.elements = &element;
    params.worker = node.worker.get();
    List* list = nullptr;
    ucs_status_t status = UCS_OK;
    eventually(node.worker,
               [&] { return (status = create(&params, &list)) != UCS_ERR_NOT_CONNECTED; });
    require_ucs(status, "creating a memory list");
    return {list, ucp_device_mem_list_release};
}

// The host does what the kernel would, from the same list. simcuda runs no machine code, and the
// kernel knows only the lists of the release that it was compiled with.
void put_and_count_by_host(CUdeviceptr from, const MemList& to, size_t length)
{
    const auto list = reinterpret_cast<CUdeviceptr>(to.get());
    uint64_t remote = 0;
    uct_device_remote_tl_elem_t lane{};
    Bytes element =
        read_device(list + sizeof(ucp_device_remote_mem_list_t), sizeof(remote) + sizeof(lane));
    if (minor_of_ucx() == 21) { // It has the endpoint before the address.
        std::swap_ranges(element.data(), &element[sizeof(remote)], &element[sizeof(remote)]);
    }
    std::memcpy(&remote, element.data(), sizeof(remote));
    std::memcpy(&lane, element.data() + sizeof(remote), sizeof(lane));
    EXPECT_EQ(read_device(reinterpret_cast<CUdeviceptr>(lane.ep), 1)[0], UCT_DEVICE_TL_CUDA_IPC);
    const CUdeviceptr mapped = remote + lane.uct.cuda_ipc_md_mem_element.mapped_offset;
    write_device(mapped, read_device(from, length));
    write_device(mapped + length, Bytes{1});
}

void put_and_count(const Node& node, const Checked& source, const Remote& remote)
{
    const Exposed exposed(node.context, source.address(), source.size());
    ucp_device_mem_list_elem_t own{};
    own.field_mask =
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH | UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR;
    own.memh = exposed.handle();
    own.local_addr = as_pointer(source.address());
    ucp_device_mem_list_elem_t peers{};
    peers.field_mask = UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY | UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP |
                       UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR;
    peers.rkey = remote.key();
    peers.ep = node.ep();
    peers.remote_addr = remote.address();
    const MemList from = make_list(node, own, ucp_device_local_mem_list_create);
    const MemList to = make_list(node, peers, ucp_device_remote_mem_list_create);
    size_t length = source.size();
    if (on_simcuda() || minor_of_ucx() != UCP_API_MINOR) {
        put_and_count_by_host(source.address(), to, length);
        return;
    }
    CUmodule module = nullptr;
    CUfunction kernel = nullptr;
    std::array lists{from.get(), to.get()};
    std::array<void*, 3> arguments{lists.data(), &lists[1], &length};
    REQUIRE_CU_OK(cuModuleLoadData(&module, &device_api_fatbin));
    REQUIRE_CU_OK(cuModuleGetFunction(&kernel, module, "put_and_count"));
    REQUIRE_CU_OK(
        cuLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 0, nullptr, arguments.data(), nullptr));
    REQUIRE_CU_OK(cuCtxSynchronize());
    EXPECT_CU_OK(cuModuleUnload(module));
}

void expect_kernel_reaches(const Node& node, Memory kind)
{
    SCOPED_TRACE(name_of(kind));
    constexpr size_t size = 5 * mib;
    const Checked source(size, 1);
    pass_message(node, mib, 1, Memory::pageable,
                 Memory::pageable); // UCP makes a list only once the peer has answered.
    Checked target(size + sizeof(uint64_t), 2, kind);
    if (node.rank.index() == owner) {
        write_device(target.address(size), Bytes(sizeof(uint64_t)));
        offer(node, target.address(), target.size());
        target.expect(random_bytes(size, 1));
        target.expect(Bytes{1, 0, 0, 0, 0, 0, 0, 0}, size);
    } else {
        put_and_count(node, source, Remote(node));
    }
    node.barrier();
    EXPECT_TRUE(target.is_as_expected());
}

// ipcx unpacks its part of `first`, and the built-in its part of `second`, from the same memory.
// Returns what the built-in has mapped, which is nothing if it was lent ipcx's key.
Bytes mapped_by_builtin(PackedKey first, const PackedKey& second)
{
    uct_component_h ipcx = component_named("cuda_ipcx");
    uct_component_h builtin = component_named("cuda_ipc");
    const std::span<uint8_t> own = first.own_part();
    uct_rkey_bundle_t own_key{};
    require_ucs(uct_rkey_unpack(ipcx, own.data(), &own_key), "unpacking ipcx's key");
    std::ranges::copy(second.bytes, first.bytes.begin());
    // The built-in's comes last. UCP's key begins with a map of its parts, and each has its size.
    // ipcx's part is the second.
    uint64_t domains = 0;
    std::memcpy(&domains, first.bytes.data(), sizeof(domains));
    const uint8_t* last = own.data();
    for (int left = std::popcount(domains); left > 2; --left) {
        last += last[-1] + 1;
    }
    uct_rkey_bundle_t builtins_key{};
    require_ucs(uct_rkey_unpack(builtin, last, &builtins_key), "unpacking the built-in's key");
    void* mapped = nullptr;
    Bytes bytes = uct_rkey_ptr(builtin, &builtins_key, second.address, &mapped) == UCS_OK
                      ? read_device(reinterpret_cast<CUdeviceptr>(mapped), second.size)
                      : Bytes{};
    uct_rkey_release(builtin, &builtins_key);
    uct_rkey_release(ipcx, &own_key);
    return bytes;
}

using DeviceApi = FromUcx<21>;

constexpr NodeOptions with_device_api{.more_features = UCP_FEATURE_DEVICE};

// The check for leaks shows that the built-in has mapped nothing.
TEST_F(DeviceApi, AKernelReachesEveryShareableKindThroughIpcxsMappings)
{
    run_nodes({.options = with({{"UCX_TLS", "sm,cuda,self"}})}, with_device_api, [](Node& node) {
        for (const Memory kind : shareable_kinds) {
            expect_kernel_reaches(node, kind);
        }
        EXPECT_TRUE(pass_message(node, mib, 1));
        EXPECT_TRUE(eventually([] { return counter("mapped_regions") <= 2; }))
            << "the freed chunks stay mapped";
    });
}

TEST_F(DeviceApi, AKernelReachesAnotherContainersChunks)
{
    run_nodes({.options = {.pid_namespaces = true}}, with_device_api,
              [](Node& node) { expect_kernel_reaches(node, Memory::chunked_vmm); });
}

TEST_F(DeviceApi, AKernelReachesAPeerWithoutIpcx)
{
    RunOptions options;
    options.ranks[owner].environment["UCX_CUDA_IPCX_ENABLE"] = "n";
    run_nodes({.options = options, .checks_for_leaks = false}, with_device_api,
              [](Node& node) { expect_kernel_reaches(node, Memory::legacy); });
}

// UCP skips ipcx's part of a key from another host, which may lie where an earlier key lay.
TEST_F(DeviceApi, TheBuiltinIsLentOnlyTheKeyThatIpcxHasJustUnpacked)
{
    run_nodes({.checks_for_leaks = false}, with_device_api, [](Node& node) {
        expect_kernel_reaches(node, Memory::legacy); // The built-in now has an endpoint.
        const Checked first(4 * mib, 1);
        const Checked second(4 * mib, 2);
        if (node.rank.index() == owner) {
            offer(node, first.address(), first.size());
            offer(node, second.address(), second.size());
        } else {
            const PackedKey earlier = PackedKey::receive(node.rank, owner);
            const PackedKey later = PackedKey::receive(node.rank, owner);
            EXPECT_TRUE(mapped_by_builtin(earlier, earlier).empty());
            EXPECT_TRUE(mapped_by_builtin(earlier, later) == random_bytes(later.size, 2));
        }
        node.barrier();
    });
}

} // namespace
} // namespace ipcx::test
