// The ranges that a profiler sees. This file stands in for the profiler.
#include "gtest/unit/fixture.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

namespace ipcx::test {
namespace {

thread_local Lines* heard = nullptr;

int push(const char* name)
{
    if (heard != nullptr) {
        heard->emplace_back(name);
    }
    return 0;
}

int pop()
{
    return push("end");
}

int attach(NvtxGetExportTableFunc_t get_table)
{
    const auto* callbacks =
        static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
    NvtxFunctionTable table = nullptr;
    unsigned size = 0;
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
    *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(push);
    *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
    return 1;
}

TEST(Trace, ImportsAndBatchesAreRanges)
{
    with_owner([](const Owner& owner) {
        Instance instance;
        const LegacyBuffer local(kib);
        const PackedRkey key = owner.allocate({});
        Lines ranges;
        heard = &ranges;
        const RkeyHandle rkey = instance.unpack(key);
        EXPECT_EQ(ranges, (Lines{"ipcx import", "end"}));

        Copier copier({copy::Engine::kernel, ample_time});
        copy::OpQueue& queue = copier.queue;
        copy::Endpoint endpoint;
        const copy::Iov part{{local.address(), kib}, key.bounds.start, rkey.get()};
        queue.post(endpoint, copy::Direction::put, {&part, 1}, nullptr);
        EXPECT_TRUE(eventually([&] {
            queue.progress();
            return queue.is_flushed();
        }));
        EXPECT_EQ(ranges, (Lines{"ipcx import", "end", "ipcx batch", "end"}));
        heard = nullptr;
    });
}

} // namespace
} // namespace ipcx::test

// NVTX looks for this name.
NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = ipcx::test::attach;
#endif
