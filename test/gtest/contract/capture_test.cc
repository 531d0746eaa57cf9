// Which calls spoil a graph capture.
#include "gtest/contract/contract.h"
#include "gtest/contract/ranks.h"

#define EXPECT_UNSAFE(call) expect_unsafe(#call, [&] { return call; })
#define EXPECT_UNSAFE_IN_GLOBAL_MODE(call) expect_unsafe_in_global_mode(#call, [&] { return call; })
#define EXPECT_SAFE(call) expect_safe(#call, [&] { return call; })

namespace ipcx::test {
namespace {

constexpr auto global = CU_STREAM_CAPTURE_MODE_GLOBAL;
constexpr auto relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;

using Call = std::function<CUresult()>;
using Outcome = std::pair<CUresult, CUresult>; // Of the call, and of the capture.

constexpr Outcome unharmed{CUDA_SUCCESS, CUDA_SUCCESS};
constexpr Outcome spoiled{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                          CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};

Outcome during_capture(CUstreamCaptureMode mode, const std::function<CUresult(CUstream)>& call)
{
    const Stream stream;
    REQUIRE_CU_OK(cuStreamBeginCapture(stream.get(), mode));
    const CUresult result = call(stream.get());
    CUgraph graph = nullptr;
    const CUresult capture = cuStreamEndCapture(stream.get(), &graph);
    if (graph != nullptr) {
        EXPECT_CU_OK(cuGraphDestroy(graph));
    }
    return {result, capture};
}

CUresult in_mode(CUstreamCaptureMode mode, const Call& call)
{
    EXPECT_CU_OK(cuThreadExchangeStreamCaptureMode(&mode));
    const CUresult result = call();
    EXPECT_CU_OK(cuThreadExchangeStreamCaptureMode(&mode));
    return result;
}

Outcome from_another_thread(CUstreamCaptureMode thread_mode, const Call& call,
                            CUstreamCaptureMode capture_mode = global)
{
    return during_capture(capture_mode, [&, context = current_context()](CUstream) {
        return on_another_thread([&] {
            EXPECT_CU_OK(cuCtxSetCurrent(context));
            return in_mode(thread_mode, call);
        });
    });
}

// Spoils a global capture, unless the caller is relaxed. Takes effect once.
void expect_unsafe(const char* name, const Call& call)
{
    const Outcome strict = from_another_thread(global, call);
    EXPECT_EQ(strict, spoiled) << name;
    if (strict.first != CUDA_SUCCESS) {
        EXPECT_EQ(from_another_thread(relaxed, call), unharmed) << name;
    }
}

// The same, for calls that were never tried on a GPU from a relaxed thread.
void expect_unsafe_in_global_mode(const char* name, const Call& call)
{
    if (on_simcuda()) {
        expect_unsafe(name, call);
    } else {
        EXPECT_EQ(from_another_thread(global, call), spoiled) << name;
        EXPECT_CU_OK(call()) << name;
    }
}

void expect_safe(const char* name, const Call& call)
{
    EXPECT_EQ(from_another_thread(global, call), unharmed) << name;
}

void allocating_and_polling_are_unsafe()
{
    const Stream stream;
    const Pool pool;
    CUdeviceptr address = 0;
    void* host = nullptr;
    CUevent event = nullptr;
    Bytes memory(mib);
    EXPECT_UNSAFE(cuMemAlloc(&address, mib));
    EXPECT_UNSAFE(cuMemFree(address));
    EXPECT_UNSAFE(cuMemHostAlloc(&host, mib, 0));
    EXPECT_UNSAFE(cuMemFreeHost(host));
    EXPECT_UNSAFE(cuMemHostRegister(memory.data(), mib, 0));
    EXPECT_UNSAFE(cuMemHostUnregister(memory.data()));
    EXPECT_UNSAFE(cuMemAllocFromPoolAsync(&address, mib, pool.get(), stream.get()));
    EXPECT_UNSAFE(cuMemFreeAsync(address, stream.get()));
    EXPECT_SAFE(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    EXPECT_SAFE(cuEventRecord(event, stream.get()));
    EXPECT_UNSAFE(cuEventSynchronize(event));
    EXPECT_UNSAFE(cuEventQuery(event));
    EXPECT_UNSAFE(cuStreamSynchronize(stream.get()));
    EXPECT_UNSAFE(cuStreamQuery(stream.get()));
    EXPECT_SAFE(cuEventDestroy(event));
}

void work_on_another_stream_is_safe()
{
    const TestModule module;
    const LegacyBuffer buffer(kib);
    const CUdeviceptr address = buffer.address();
    CUstream stream = nullptr;
    CUmodule loaded = nullptr;
    EXPECT_SAFE(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    EXPECT_SAFE(cuMemcpyDtoDAsync(address, address + 8, 4, stream));
    EXPECT_SAFE(module.move_word(address, address + 8, stream));
    EXPECT_SAFE(cuStreamWriteValue32(stream, address, 1, 0));
    EXPECT_SAFE(cuStreamDestroy(stream));
    EXPECT_SAFE(cuModuleLoadData(&loaded, TestModule::ptx()));
    EXPECT_UNSAFE_IN_GLOBAL_MODE(cuModuleUnload(loaded));
}

void waiting_for_the_context_spoils_in_any_mode()
{
    EXPECT_EQ(from_another_thread(relaxed, cuCtxSynchronize), spoiled);
#if CUDA_VERSION >= 12050
    CUevent event = nullptr;
    REQUIRE_CU_OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    EXPECT_EQ(
        from_another_thread(relaxed, [&] { return cuCtxRecordEvent(current_context(), event); }),
        spoiled);
    EXPECT_CU_OK(cuEventDestroy(event));
#endif
}

void modes_decide_whose_calls_count()
{
    const Stream other;
    const Call query = [&] { return cuStreamQuery(other.get()); };
    constexpr auto local = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    EXPECT_EQ(from_another_thread(global, query, local), unharmed);
    EXPECT_EQ(from_another_thread(local, query, global), unharmed);
    EXPECT_EQ(during_capture(local, [&](CUstream) { return query(); }), spoiled);
    EXPECT_EQ(during_capture(relaxed, [&](CUstream) { return query(); }), unharmed);
    EXPECT_EQ(during_capture(global, [&](CUstream) { return in_mode(relaxed, query); }), unharmed);
    EXPECT_EQ(during_capture(relaxed, cuStreamQuery), spoiled);
}

void captured_work_does_not_run()
{
    const LegacyBuffer buffer(4);
    buffer.write(Bytes(4, 1));
    EXPECT_EQ(during_capture(
                  global,
                  [&](CUstream stream) { return cuMemsetD8Async(buffer.address(), 2, 4, stream); }),
              unharmed);
    EXPECT_CU_OK(cuCtxSynchronize());
    EXPECT_EQ(buffer.read(), Bytes(4, 1));
}

void sharing_is_safe_but_for_pools(const Rank& rank)
{
    Offer offer(rank, owner);
    CUdeviceptr address = 0;
    EXPECT_SAFE(open_legacy(&address, offer.legacy));
    EXPECT_SAFE(cuIpcCloseMemHandle(address));

    const CUmemAccessDesc access = device_access(0);
    CUmemGenericAllocationHandle handle = 0;
    EXPECT_SAFE(cuMemImportFromShareableHandle(&handle, as_shareable(offer.chunk), by_descriptor));
    EXPECT_SAFE(cuMemAddressReserve(&address, 2 * mib, 0, 0, 0));
    EXPECT_SAFE(cuMemMap(address, 2 * mib, 0, handle, 0));
    EXPECT_SAFE(cuMemSetAccess(address, 2 * mib, &access, 1));
    EXPECT_SAFE(cuMemUnmap(address, 2 * mib));
    EXPECT_SAFE(cuMemRelease(handle));
    EXPECT_SAFE(cuMemAddressFree(address, 2 * mib));

    CUmemoryPool pool = nullptr;
    EXPECT_UNSAFE_IN_GLOBAL_MODE(
        cuMemPoolImportFromShareableHandle(&pool, as_shareable(offer.pool), by_descriptor, 0));
    EXPECT_UNSAFE_IN_GLOBAL_MODE(cuMemPoolImportPointer(&address, pool, &offer.pointer));
    EXPECT_UNSAFE_IN_GLOBAL_MODE(cuMemFree(address));
    EXPECT_UNSAFE_IN_GLOBAL_MODE(cuMemPoolDestroy(pool));
}

TEST(Capture, IsSpoiledByUnsafeCalls)
{
    run_ranks(2, [](Rank& rank) {
        const PrimaryContext context;
        if (rank.index() == importer) {
            CHECK_FACT(sharing_is_safe_but_for_pools(rank));
            rank.barrier();
            return;
        }
        const Exports exports(rank, importer);
        rank.barrier();
        CHECK_FACT(allocating_and_polling_are_unsafe());
        CHECK_FACT(work_on_another_stream_is_safe());
        CHECK_FACT(modes_decide_whose_calls_count());
        CHECK_FACT(captured_work_does_not_run());
        CHECK_FACT(waiting_for_the_context_spoils_in_any_mode());
    });
}

} // namespace
} // namespace ipcx::test
