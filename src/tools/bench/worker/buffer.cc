#include "tools/bench/worker/buffer.h"

#include "tools/common/allocation.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace ipcx::bench {
namespace {

// As in PyTorch's expandable segments.
constexpr uint64_t usual_chunk_size = 20 * mib;

// The default stream does not wait for the transports' streams, nor they for it.
void finish_default_stream()
{
    IPCX_REQUIRE_CU(cuStreamSynchronize, nullptr);
}

} // namespace

Buffer::Buffer(ucp_context_h context, Memory kind, uint64_t size)
    : context_(context), kind_(kind), size_(size)
{
    switch (kind) {
    case Memory::device:
        address_ = allocate_device(size, cleanup_);
        break;
    case Memory::managed:
        address_ = allocate_managed(size, cleanup_);
        break;
    case Memory::vmm:
        address_ = allocate_virtual(size, size, Export::by_descriptor, cleanup_);
        break;
    case Memory::chunked_vmm:
        address_ = allocate_virtual(size, std::min(usual_chunk_size, size / 4 + 1),
                                    Export::by_descriptor, cleanup_);
        break;
    case Memory::private_vmm:
        address_ = allocate_virtual(size, size, Export::none, cleanup_);
        break;
    case Memory::host_vmm:
        address_ = allocate_virtual(size, size, Export::by_descriptor, cleanup_, Location::host);
        break;
    case Memory::pool:
        address_ = allocate_from_pool(size, Export::by_descriptor, cleanup_);
        break;
    case Memory::default_pool:
        address_ = allocate_from_pool(size, Export::none, cleanup_);
        break;
    case Memory::host:
        address_ =
            reinterpret_cast<CUdeviceptr>(std::aligned_alloc(4 * kib, round_up(size, 4 * kib)));
        if (address_ == 0) {
            throw std::runtime_error("out of host memory");
        }
        cleanup_.add([this] { std::free(pointer()); });
        break;
    case Memory::pinned:
        address_ = allocate_pinned(size, cleanup_);
        break;
    case Memory::shared_host:
        map(UCP_MEM_MAP_ALLOCATE);
        break;
    }
}

void Buffer::map(unsigned flags)
{
    ucp_mem_map_params_t parameters{};
    parameters.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                            UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    parameters.address = pointer();
    parameters.length = size_;
    parameters.flags = flags;
    check_ucx(ucp_mem_map(context_, &parameters, &registration_), "ucp_mem_map");
    cleanup_.add([this] { ucp_mem_unmap(context_, registration_); });

    if (address_ == 0) {
        ucp_mem_attr_t attributes{};
        attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
        check_ucx(ucp_mem_query(registration_, &attributes), "ucp_mem_query");
        address_ = reinterpret_cast<CUdeviceptr>(attributes.address);
    }
}

ucp_mem_h Buffer::registration()
{
    if (registration_ == nullptr) {
        map(0);
    }
    return registration_;
}

std::string Buffer::pack()
{
    void* key = nullptr;
    size_t key_size = 0;
    check_ucx(ucp_rkey_pack(context_, registration(), &key, &key_size), "ucp_rkey_pack");
    std::string packed(reinterpret_cast<const char*>(&address_), sizeof(address_));
    packed.append(static_cast<const char*>(key), key_size);
    ucp_rkey_buffer_release(key);
    return packed;
}

void Buffer::fill(uint8_t value) const
{
    if (is_host(kind_)) {
        std::memset(pointer(), value, size_);
        return;
    }
    IPCX_REQUIRE_CU(cuMemsetD8, address_, value, size_);
    finish_default_stream();
}

void Buffer::repeat(std::span<const uint8_t> tile) const
{
    if (is_host(kind_)) {
        for (uint64_t done = 0; done < size_; done += tile.size()) {
            std::memcpy(pointer(done), tile.data(), std::min(tile.size(), size_ - done));
        }
        return;
    }
    IPCX_REQUIRE_CU(cuMemcpyHtoD, address_, tile.data(), std::min(tile.size(), size_));
    for (uint64_t done = tile.size(); done < size_; done *= 2) {
        IPCX_REQUIRE_CU(cuMemcpyDtoDAsync, address(done), address_, std::min(done, size_ - done),
                        nullptr);
    }
    finish_default_stream();
}

void Buffer::read(uint64_t offset, std::span<uint8_t> bytes) const
{
    if (is_host(kind_)) {
        std::memcpy(bytes.data(), pointer(offset), bytes.size());
    } else {
        IPCX_REQUIRE_CU(cuMemcpyDtoH, bytes.data(), address(offset), bytes.size());
    }
}

} // namespace ipcx::bench
