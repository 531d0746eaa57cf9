// What the contract tests share. A context costs a second on a GPU, so one process checks many
// facts.
#pragma once

#include "gtest/support/buffers.h"
#include "gtest/support/cuda_check.h"
#include "gtest/support/kernels.h"
#include "gtest/support/run_ranks.h"
#include "gtest/support/simulator.h"

// Runs one function as a fact of its own: an exception ends only that one.
#define CHECK_FACT(call) ::ipcx::test::check_fact(#call, [&] { call; })

namespace ipcx::test {

inline constexpr auto by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
inline constexpr auto by_fabric = CU_MEM_HANDLE_TYPE_FABRIC;
inline constexpr auto not_shareable = CU_MEM_HANDLE_TYPE_NONE;

void check_fact(const char* name, const std::function<void()>& fact);

// On a new thread, which has no context.
CUresult on_another_thread(const std::function<CUresult()>& call);

// Zero-extended, whatever its width.
uint64_t pointer_attribute(CUpointer_attribute attribute, CUdeviceptr address);
bool is_known_pointer(CUdeviceptr address);

CUipcMemHandle legacy_handle(CUdeviceptr address);
CUresult open_legacy(CUdeviceptr* address, const CUipcMemHandle& handle);
CUdeviceptr open_legacy(const CUipcMemHandle& handle);

Descriptor export_chunk(CUmemGenericAllocationHandle handle);
CUmemGenericAllocationHandle import_chunk(const Descriptor& descriptor);
// Into a reservation of its own, with access for the current device.
CUdeviceptr map_chunk(CUmemGenericAllocationHandle handle, size_t size);

Descriptor export_pool(CUmemoryPool pool);
CUmemoryPool import_pool(const Descriptor& descriptor);
CUmemPoolPtrExportData export_pointer(CUdeviceptr address);
CUdeviceptr import_pointer(CUmemoryPool pool, CUmemPoolPtrExportData data);
CUmemAccess_flags pool_access(CUmemoryPool pool, CUdevice device);

// One buffer of each shareable kind, each starting with Offer::first_bytes, offered to another
// rank.
struct Exports {
    Exports(const Rank& rank, int importer, size_t size = 2 * mib);

    LegacyBuffer legacy;
    VmmBuffer vmm;
    Pool pool;
    PoolBuffer pooled;
};

// What that rank receives.
struct Offer {
    Offer(const Rank& rank, int owner);

    static Bytes first_bytes() { return random_bytes(kib, 0); }

    CUipcMemHandle legacy;
    Descriptor chunk;
    Descriptor pool;
    CUmemPoolPtrExportData pointer;
};

inline void* as_shareable(const Descriptor& descriptor)
{
    return reinterpret_cast<void*>(static_cast<intptr_t>(descriptor.get()));
}

} // namespace ipcx::test
