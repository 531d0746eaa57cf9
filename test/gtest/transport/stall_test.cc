// A free or a load stalls the driver behind a kernel, which waits for a transfer.
#include "gtest/transport/fixture.h"

#include <cstring>

namespace ipcx::test {
namespace {

constexpr uint32_t awaited = 1;
constexpr size_t flag_count = 20;

Bytes flagged_bytes(size_t size = mib)
{
    Bytes bytes = random_bytes(size, 1);
    std::memcpy(bytes.data(), &awaited, sizeof(awaited));
    return bytes;
}

class RegisteredBuffer : public PageableBuffer {
public:
    explicit RegisteredBuffer(size_t size) : PageableBuffer(size)
    {
        REQUIRE_CU_OK(cuMemHostRegister(pointer(), size, 0));
    }
    ~RegisteredBuffer() override { EXPECT_CU_OK(cuMemHostUnregister(pointer())); }
};

using Action = std::function<void()>;
using Stall = void (*)(const Buffer& flag, const Action& action);

// Does `action` while another thread is in `call`, which waits for the kernel that waits for
// `flag`.
void inside(const Action& call, const Buffer& flag, const Action& action)
{
    WaitingKernel kernel;
    kernel.start({.word = flag.address(), .value = awaited});
    const auto calling = in_background(call);
    EXPECT_EQ(calling.wait_for(100ms), std::future_status::timeout);
    action();
    EXPECT_TRUE(kernel.finish());
}

template <typename Kind>
void inside_a_free_of(const Buffer& flag, const Action& action)
{
    auto freed = std::make_unique<Kind>(mib);
    inside([&] { freed.reset(); }, flag, action);
}

void inside_a_module_load(const Buffer& flag, const Action& action)
{
    inside([] { const TestModule module; }, flag, action);
}

void behind_a_lazy_load(const Buffer& flag, const Action& action)
{
    WaitingKernel kernel;
    kernel.start({.word = flag.address(), .value = awaited});
    kernel.follow_with_a_new_kernel();
    action();
    EXPECT_TRUE(kernel.finish());
}

class Stalled : public BesideBuiltin {};
INSTANTIATE_OVER_BOTH(Stalled);

TEST_P(Stalled, AFlagReachesTheOwnersHostMemory)
{
    for (const Stall stall :
         {inside_a_free_of<LegacyBuffer>, inside_a_free_of<PinnedBuffer>,
          inside_a_free_of<RegisteredBuffer>, inside_a_module_load, behind_a_lazy_load}) {
        run_by_proxy([&](Node& node) {
            if (node.rank.index() == importer) {
                const LegacyBuffer source(mib);
                write_device(source.address(), flagged_bytes());
                const Remote remote(node);
                node.barrier();
                // Several at once, and the awaited one last.
                for (size_t at = flag_count * sizeof(awaited); at != 0;) {
                    at -= sizeof(awaited);
                    remote.put_and_forget(source.address() + at, sizeof(awaited), at);
                }
                EXPECT_EQ(node.worker.flush(), UCS_OK);
                node.barrier();
                return;
            }
            const PinnedBuffer flag(flag_count * sizeof(awaited));
            offer(node, flag.address(), flag.size());
            stall(flag, [&] {
                node.barrier();
                node.barrier();
            });
        });
    }
}

// The stall begins right after the flag is posted, and the kernel waits for the peer's answer. The
// engine is forced, because ipcx would otherwise withdraw a batch that waits for a time slice.
TEST_P(Stalled, AFlagHasLeftWhenItsPutReturns)
{
    for (const size_t puts_before : {1, 20}) {
        run({.options = by_kernel}, {}, [&](Node& node) {
            const size_t at = puts_before * kib;
            const LegacyBuffer own(at + kib);
            const LegacyBuffer source(mib);
            own.write(Bytes(own.size()));
            source.write(flagged_bytes());
            offer(node, own.address(), own.size());
            const Remote remote(node);
            const auto put_data = [&] {
                for (size_t offset = 0; offset < at; offset += kib) {
                    remote.put_and_forget(source.address(), kib, offset);
                }
            };
            // ipcx learns that the program flushes soon after posting.
            for (int round = 0; round < 30; ++round) {
                put_data();
                put_data();
                EXPECT_EQ(node.worker.flush(), UCS_OK);
            }
            WaitingKernel kernel;
            node.barrier();
            if (node.rank.index() == 0) {
                kernel.start({.word = own.address() + at, .value = awaited});
                put_data();
                remote.put_and_forget(source.address(), sizeof(awaited), at);
                kernel.follow_with_a_new_kernel();
                EXPECT_EQ(node.worker.flush(), UCS_OK);
                EXPECT_TRUE(kernel.finish());
            } else {
                EXPECT_TRUE(eventually([&] { return read_device(own.address() + at, 1)[0] != 0; }));
                EXPECT_EQ(remote.put(source.address(), sizeof(awaited), at), UCS_OK);
            }
            node.barrier();
        });
    }
}

// The sender makes the copy.
TEST_P(Stalled, WithoutGetAMessageNeedsNothingOfTheReceiversGpu)
{
    skip_if_messages_cannot_be_put();
    if (IsSkipped()) {
        return;
    }
    for (const Stall stall :
         {inside_a_free_of<LegacyBuffer>, inside_a_module_load, behind_a_lazy_load}) {
        run_nodes(as_users_have_it({.options = messages_are_put}), [&](Node& node) {
            const bool sends = node.rank.index() == owner;
            const LegacyBuffer buffer(mib);
            const LegacyBuffer second(mib);
            // UCX's first look at a buffer calls cuCtxSetFlags, which a stall holds up.
            buffer.write(Bytes(mib));
            EXPECT_EQ(sends ? node.send(buffer.address(), mib)
                            : node.receive(buffer.address(), mib),
                      UCS_OK);
            if (sends) {
                second.write(flagged_bytes());
                EXPECT_EQ(node.send(second.address(), mib), UCS_OK);
            } else {
                stall(buffer, [&] { EXPECT_EQ(node.receive(buffer.address(), mib), UCS_OK); });
                EXPECT_TRUE(same_bytes(buffer.read(), flagged_bytes()));
            }
            node.barrier();
        });
    }
}

TEST_P(Stalled, WithGetAMessageNeedsNothingOfTheSendersGpu)
{
    run_nodes(as_users_have_it({.options = messages_are_got}), [](Node& node) {
        ASSERT_TRUE(pass_message(node, mib, 1) || !over_ipcx());
        const bool sends = node.rank.index() == owner;
        const LegacyBuffer buffer(mib);
        buffer.write(sends ? flagged_bytes() : Bytes(mib));
        WaitingKernel kernel;
        if (sends) {
            kernel.start();
            kernel.follow_with_a_new_kernel();
            EXPECT_EQ(node.send(buffer.address(), mib), UCS_OK);
            EXPECT_TRUE(kernel.finish());
        } else {
            kernel.start({.time_limit = 500ms});
            kernel.follow_with_a_new_kernel();
            EXPECT_EQ(node.receive(buffer.address(), mib), UCS_OK);
            EXPECT_TRUE(same_bytes(buffer.read(), flagged_bytes()));
        }
        node.barrier();
    });
}

} // namespace
} // namespace ipcx::test
