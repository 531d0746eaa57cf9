// UCX's GPU-side API: a kernel puts into a peer's memory.
#include "gtest/transport/fixture.h"

#include <ucp/api/device/ucp_device_types.h>
#include <ucp/api/device/ucp_host.h>

#include <cstring>

asm(".pushsection .rodata\n"
    ".balign 64\n"
    "device_api_fatbin: .incbin \"" IPCX_DEVICE_API_FATBIN "\"\n"
    ".popsection\n");
extern "C" const char device_api_fatbin;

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

// simcuda runs no machine code, so there the host does what the kernel would, from the same list.
void put_and_count_by_host(CUdeviceptr from, const MemList& to, size_t length)
{
    const auto list = reinterpret_cast<CUdeviceptr>(to.get());
    uint64_t remote = 0;
    uct_device_remote_tl_elem_t lane{};
    const Bytes element =
        read_device(list + sizeof(ucp_device_remote_mem_list_t), sizeof(remote) + sizeof(lane));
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
    if (on_simcuda()) {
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

constexpr NodeOptions with_device_api{.more_features = UCP_FEATURE_DEVICE};

// The check for leaks shows that the built-in has mapped nothing.
TEST(DeviceApi, AKernelReachesEveryShareableKindThroughIpcxsMappings)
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

TEST(DeviceApi, AKernelReachesAnotherContainersChunks)
{
    run_nodes({.options = {.pid_namespaces = true}}, with_device_api,
              [](Node& node) { expect_kernel_reaches(node, Memory::chunked_vmm); });
}

TEST(DeviceApi, AKernelReachesAPeerWithoutIpcx)
{
    RunOptions options;
    options.ranks[owner].environment["UCX_CUDA_IPCX_ENABLE"] = "n";
    run_nodes({.options = options, .checks_for_leaks = false}, with_device_api,
              [](Node& node) { expect_kernel_reaches(node, Memory::legacy); });
}

} // namespace
} // namespace ipcx::test
