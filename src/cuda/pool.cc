#include "cuda/pool.h"

#include "cuda/own_call.h"
#include "cuda/shareable.h"
#include "cuda/stream.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/status.h"

#include <bit>
#include <thread>

namespace ipcx::cuda {
namespace {

constexpr Duration longest_free = std::chrono::seconds(2);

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

} // namespace

Shareable export_pool(CUmemoryPool pool, HandleType type)
{
    return export_as(type, [&](void* handle) {
        return IPCX_CU(cuMemPoolExportToShareableHandle, handle, pool, driver_type(type), 0);
    });
}

Blob export_pool_pointer(const Allocation& allocation)
{
    CUmemPoolPtrExportData data{};
    if (!IPCX_CU(cuMemPoolExportPointer, &data, allocation.span.start)) {
        // The driver exports no pointer of a pool that has never been exported itself.
        export_pool(allocation.pool, allocation.handle_type);
        IPCX_CU(cuMemPoolExportPointer, &data, allocation.span.start).or_throw();
    }
    return std::bit_cast<Blob>(data);
}

ImportedPool::ImportedPool(const Shareable& shareable, int owning_device)
    : owning_device_(owning_device)
{
    const CaptureGuard capture;
    IPCX_CU(cuMemPoolImportFromShareableHandle, &handle_, import_argument(shareable),
            driver_type(shareable.type), 0)
        .or_throw();
}

ImportedPool::~ImportedPool()
{
    const CaptureGuard capture;
    // A recycled pool would keep this access. The driver rejects a call that names the owning
    // device, so `grant_access` has not recorded that one.
    for (uint64_t rest = granted_devices_; rest != 0; rest &= rest - 1) {
        const CUmemAccessDesc access = access_for(std::countr_zero(rest), false);
        IPCX_CU(cuMemPoolSetAccess, handle_, &access, 1).or_warn("a GPU's access to a peer's pool");
    }
    for (; imports_ != 0; --imports_) {
        IPCX_CU(cuMemPoolDestroy, handle_).or_warn("an import of a peer's pool");
    }
}

bool ImportedPool::absorb(ImportedPool& fresh) noexcept
{
    if (fresh.handle_ != handle_) {
        return false;
    }
    imports_ += std::exchange(fresh.imports_, 0);
    return true;
}

void ImportedPool::grant_access(int device)
{
    const uint64_t bit = uint64_t{1} << device;
    if ((granted_devices_ & bit) != 0) {
        return;
    }
    const CUmemAccessDesc access = access_for(device, true);
    IPCX_CU(cuMemPoolSetAccess, handle_, &access, 1).or_throw();
    if (device != owning_device_) {
        granted_devices_ |= bit;
    }
}

ImportedPointer::ImportedPointer(const ImportedPool& pool, const Blob& export_data)
    : context_(Context::current())
{
    const CaptureGuard capture;
    auto data = std::bit_cast<CUmemPoolPtrExportData>(export_data);
    IPCX_CU(cuMemPoolImportPointer, &address_, pool.get(), &data).or_throw();
}

ImportedPointer::~ImportedPointer()
{
    constexpr const char* resource = "an import of a peer's pool allocation";
    // Neither way waits for a kernel.
    const CaptureGuard capture;
    const OwnCall own;
    try {
        if (const auto context = context_ && context_->is_alive() ? context_ : Context::any()) {
            free_on_stream(*context, address_);
            return;
        }
    } catch (...) {
        if (const Error error = current_error(); error.status() != Status::no_context) {
            IPCX_LOG(warn, "%s; leaked %s", error.what(), resource);
            return;
        }
    }
    // Without a context there is no stream, for this thread or another.
    IPCX_CU(cuMemFree, address_).or_warn(resource);
}

} // namespace ipcx::cuda
