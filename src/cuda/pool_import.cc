#include "cuda/pool_import.h"

#include "cuda/allocation.h"
#include "cuda/buffers.h"
#include "cuda/own_call.h"
#include "cuda/shareable.h"
#include "cuda/stream.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mutex.h"
#include "util/status.h"
#include "util/task.h"

#include <bit>
#include <future>
#include <map>
#include <thread>

namespace ipcx::cuda {
namespace {

constexpr Duration longest_free = std::chrono::seconds(2);
constexpr const char* pointer_resource = "an import of a peer's pool allocation";

struct Table {
    struct Pool {
        unsigned holders = 0; // ImportedPool objects.
        unsigned imports = 0; // The destroys that ipcx owes the driver.
    };
    struct Pointer {
        unsigned holders = 0;
        bool is_programs = false;
    };

    // Held across the driver's import and free of a pointer, which must not overlap.
    Mutex mutex{LockRank::pool_pointers};
    std::map<CUmemoryPool, Pool> pools IPCX_GUARDED_BY(mutex);
    std::map<uint64_t, Pointer> pointers IPCX_GUARDED_BY(mutex);
    // A pointer with an older buffer id was imported unseen.
    uint64_t first_seen_id IPCX_GUARDED_BY(mutex) = 0;
};

// Never destroyed: other threads may still be running at exit.
Table& table()
{
    static Table& only = *new Table;
    return only;
}

std::atomic<bool> has_pointers{false}; // Spares other frees the lock.

// Made before the driver's call, so that recording its result cannot fail.
template <typename Map>
typename Map::node_type blank_entry()
{
    Map one;
    one.try_emplace({});
    return one.extract(one.begin());
}

template <typename Map>
auto& entry_for(Map& map, typename Map::key_type key, typename Map::node_type blank)
{
    blank.key() = key;
    return map.insert(std::move(blank)).position->second;
}

// Buffer ids only rise. The page stays, because releasing it would wait for the program's kernels.
uint64_t draw_buffer_id(const Context& context)
{
    static const PinnedBuffer* const page = new PinnedBuffer(context, 1);
    return allocation_at(reinterpret_cast<uintptr_t>(page->data())).id;
}

// Driver 580's cuMemFree of an imported pointer reads freed host memory, and in time crashes, if
// another thread synchronises a stream meanwhile. A free on a stream does not.
void free_on_stream(const Context& context, uint64_t address)
{
    const ContextScope scope(context);
    Stream stream(context, Stream::Kind::high_priority);
    stream.free(address);
    // The next import of the pointer must not begin before this free has ended.
    for (const Time deadline = Clock::now() + longest_free; !stream.is_idle();) {
        if (Clock::now() >= deadline) {
            throw Error(Status::timed_out, "cuMemFreeAsync has not ended");
        }
        std::this_thread::yield();
    }
}

// Neither way waits for a kernel.
void free_pointer(const std::optional<Context>& preferred, uint64_t address)
{
    try {
        if (const auto context = preferred && preferred->is_alive() ? preferred : Context::any()) {
            free_on_stream(*context, address);
            return;
        }
    } catch (const Error& error) {
        if (error.status() != Status::no_context) {
            throw;
        }
    }
    // Without a context there is no stream. The driver refuses this call on a thread whose context
    // has been reset, but not on one that has none.
    const auto freed = std::make_shared<std::promise<void>>();
    run_in_pool([address, freed] {
        const CaptureGuard capture;
        const OwnCall own;
        IPCX_CU(cuMemFree, address).or_warn(pointer_resource);
        freed->set_value();
    });
    freed->get_future().wait();
}

// While the program has pointers of the pool the driver refuses, and the rest waits for its
// destroy.
void destroy_owed(CUmemoryPool handle) IPCX_REQUIRES(table().mutex)
{
    const auto pool = table().pools.find(handle);
    for (unsigned& imports = pool->second.imports; imports != 0; --imports) {
        const Outcome outcome = IPCX_CU(cuMemPoolDestroy, handle);
        if (outcome.result == CUDA_ERROR_INVALID_VALUE) {
            return;
        }
        outcome.or_warn("an import of a peer's pool");
    }
    table().pools.erase(pool);
}

bool lies_in_imported_pool(uint64_t address) noexcept
{
    try {
        const Allocation allocation = allocation_at(address);
        const Lock lock(table().mutex);
        return table().pools.contains(allocation.pool);
    } catch (...) {
        return false;
    }
}

} // namespace

ImportedPool::ImportedPool(const Shareable& shareable)
{
    if (const void* importer = nullptr;
        !process_wide().pool_importer.compare_exchange_strong(importer, &table()) &&
        importer != &table()) {
        throw Error(Status::driver_error, "another UCX of this process maps the peers' pools");
    }
    request(Patch::pool_imports);
    request(Patch::resets); // A thread will free the pool's pointers on a stream, without delay.
    const CaptureGuard capture;
    auto blank = blank_entry<decltype(Table::pools)>();
    Table& imports = table();
    IPCX_CU(cuMemPoolImportFromShareableHandle, &handle_, import_argument(shareable),
            driver_type(shareable.type), 0)
        .or_throw();
    const Lock lock(imports.mutex);
    Table::Pool& pool = entry_for(imports.pools, handle_, std::move(blank));
    ++pool.holders;
    ++pool.imports;
}

ImportedPool::~ImportedPool()
{
    const CaptureGuard capture;
    const OwnCall own;
    const Lock lock(table().mutex);
    if (--table().pools.at(handle_).holders == 0) {
        destroy_owed(handle_);
    }
}

void ImportedPool::grant_access(int device)
{
    if (const uint64_t bit = uint64_t{1} << device; (granted_devices_ & bit) == 0) {
        const CUmemAccessDesc access = access_for(device);
        IPCX_CU(cuMemPoolSetAccess, handle_, &access, 1).or_throw();
        granted_devices_ |= bit;
    }
}

ImportedPointer::ImportedPointer(const ImportedPool& pool, const Blob& export_data)
    : context_(Context::current())
{
    const CaptureGuard capture;
    const OwnCall own;
    auto blank = blank_entry<decltype(Table::pointers)>();
    auto data = std::bit_cast<CUmemPoolPtrExportData>(export_data);
    Table& imports = table();
    const Lock lock(imports.mutex);
    try {
        if (imports.first_seen_id == 0 && context_) {
            imports.first_seen_id = draw_buffer_id(*context_);
        }
    } catch (const Error& error) {
        IPCX_LOG(diag, "cannot tell what the program has imported: %s", error.what());
    }
    has_pointers = true;
    IPCX_CU(cuMemPoolImportPointer, &address_, pool.get(), &data).or_throw();
    Table::Pointer& pointer = entry_for(imports.pointers, address_, std::move(blank));
    try {
        if (pointer.holders++ == 0 && allocation_at(address_).id < imports.first_seen_id) {
            pointer.is_programs = true;
        }
    } catch (const Error& error) {
        IPCX_LOG(diag, "cannot tell what the program has imported: %s", error.what());
    }
}

ImportedPointer::~ImportedPointer()
{
    const CaptureGuard capture;
    const OwnCall own;
    const Lock lock(table().mutex);
    const auto pointer = table().pointers.find(address_);
    if (--pointer->second.holders != 0 || pointer->second.is_programs) {
        return;
    }
    table().pointers.erase(pointer);
    try {
        // CUDA wants an import freed before its owner frees the allocation, which an owner's
        // program does not wait for. After that nothing promises that the driver still has the
        // import.
        if (allocation_at(address_).span.start != address_) {
            IPCX_LOG(debug, "the driver has already dropped %s", pointer_resource);
            return;
        }
        free_pointer(context_, address_);
    } catch (...) {
        IPCX_LOG(warn, "%s; leaked %s", current_error().what(), pointer_resource);
    }
}

// One of ipcx's own calls arrives in these two if it read the driver table just before the patch.
// Its thread holds the table's lock.
CUresult import_for_program(CUdeviceptr* address, CUmemoryPool pool, CUmemPoolPtrExportData* data)
{
    if (OwnCall::is_active()) {
        return driver.cuMemPoolImportPointer(address, pool, data);
    }
    try {
        auto blank = blank_entry<decltype(Table::pointers)>();
        const Lock lock(table().mutex);
        has_pointers = true;
        const CUresult result = driver.cuMemPoolImportPointer(address, pool, data);
        if (result == CUDA_SUCCESS) {
            entry_for(table().pointers, *address, std::move(blank)).is_programs = true;
        }
        return result;
    } catch (...) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
}

CUresult destroy_for_program(CUmemoryPool pool)
{
    if (OwnCall::is_active()) {
        return driver.cuMemPoolDestroy(pool);
    }
    Lock lock(table().mutex);
    const auto known = table().pools.find(pool);
    if (known == table().pools.end()) {
        lock.unlock();
        return driver.cuMemPoolDestroy(pool);
    }
    // The driver would refuse it for ipcx's pointers.
    ++known->second.imports;
    if (known->second.holders == 0) {
        destroy_owed(pool);
    }
    return CUDA_SUCCESS;
}

bool take_over_free(uint64_t address) noexcept
{
    if (!has_pointers) {
        return false;
    }
    // The program may destroy its import of the pool next, and ipcx has to see that.
    while (request(Patch::pool_imports) == PatchState::under_way &&
           lies_in_imported_pool(address)) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    const Lock lock(table().mutex);
    const auto pointer = table().pointers.find(address);
    if (pointer == table().pointers.end()) {
        return false;
    }
    pointer->second.is_programs = false;
    const bool is_held = pointer->second.holders != 0;
    if (!is_held) {
        table().pointers.erase(pointer);
    }
    return is_held;
}

void forget_pool_imports_in_child() noexcept
{
    has_pointers = false;
}

} // namespace ipcx::cuda
