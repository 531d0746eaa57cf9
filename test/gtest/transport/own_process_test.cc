// Both ends of an endpoint are in one process.
#include "gtest/transport/fixture.h"

namespace ipcx::test {
namespace {

using OwnProcess = FromUcx<21>;

enum class Peer { same_worker, other_worker, other_context };
constexpr std::array each_peer{Peer::same_worker, Peer::other_worker, Peer::other_context};

// An initiator and its target, both progressed by the caller.
class Ends {
public:
    Ends(Peer peer, const NodeOptions& options) : context_(options), initiator(context_, options)
    {
        if (peer == Peer::other_context) {
            other_context_.emplace(options);
        }
        if (peer != Peer::same_worker) {
            other_worker_.emplace(target_context(), options);
        }
        ep = initiator.connect(target().address());
        EXPECT_EQ(flush(), UCS_OK);
    }

    const UcpContext& target_context() const { return other_context_ ? *other_context_ : context_; }
    const Worker& target() const { return other_worker_ ? *other_worker_ : initiator; }

    ucs_status_t wait(ucs_status_ptr_t request) const
    {
        EXPECT_TRUE(!UCS_PTR_IS_PTR(request) || eventually(target(), [&] {
            initiator.progress();
            return ucp_request_check_status(request) != UCS_INPROGRESS;
        }));
        return initiator.wait(request);
    }

    ucs_status_t flush() const { return wait(ucp_ep_flush_nbx(ep, &plain)); }

    // Returns whether the send has ended before its receive was posted.
    bool pass(const Checked& from, const Checked& to, size_t size) const
    {
        ucs_status_ptr_t sent = ucp_tag_send_nbx(ep, as_pointer(from.address()), size, 0, &plain);
        EXPECT_EQ(flush(), UCS_OK);
        const bool is_eager = sent == nullptr || ucp_request_check_status(sent) == UCS_OK;
        EXPECT_EQ(
            wait(ucp_tag_recv_nbx(target().get(), as_pointer(to.address()), size, 0, 0, &plain)),
            UCS_OK);
        EXPECT_EQ(wait(sent), UCS_OK);
        return is_eager;
    }

private:
    UcpContext context_;
    std::optional<UcpContext> other_context_;
    std::optional<Worker> other_worker_;

public:
    Worker initiator;
    ucp_ep_h ep = nullptr;
};

void for_each_endpoint(const Scenario& scenario,
                       const std::function<void(const Ends&, Peer, bool)>& body)
{
    run_scenario(scenario, [&](Rank&) {
        for (const bool handles_errors : {false, true}) {
            for (const Peer peer : each_peer) {
                SCOPED_TRACE(testing::Message() << "peer " << static_cast<int>(peer)
                                                << ", error handling " << handles_errors);
                body(Ends(peer, {.error_handling = handles_errors}), peer, handles_errors);
            }
        }
    });
}

// Puts, and gets the same bytes back with no flush between. Returns how much ipcx has moved.
uint64_t put_and_get_back(const Ends& ends, Memory local, Memory remote_kind, size_t size)
{
    SCOPED_TRACE(testing::Message() << name_of(local) << " with " << name_of(remote_kind));
    const uint64_t before = counter("own_bytes");
    const Checked source(size, 1, local, 3);
    Checked target(size, 2, remote_kind, 5);
    Checked fetched(size, 3, local, 7);
    const Exposed exposed(ends.target_context(), target.address(), size);
    const Remote remote(ends.initiator, ends.ep, exposed.key());
    remote.put_and_forget(source.address(), size);
    remote.get_and_forget(fetched.address(), size);
    EXPECT_EQ(ends.flush(), UCS_OK);
    target.expect_seed(1);
    fetched.expect_seed(1);
    const uint64_t moved = counter("own_bytes") - before;
    EXPECT_TRUE(target.is_as_expected());
    // cuda_copy has a stream for each direction.
    EXPECT_TRUE(moved == 0 || fetched.is_as_expected());
    return moved;
}

TEST_F(OwnProcess, PutAndGetGoDirectlyInOrder)
{
    for_each_endpoint({.ranks = 1}, [](const Ends& ends, Peer peer, bool handles_errors) {
        using enum Memory;
        constexpr size_t size = 70 * kib + 1;
        for (const Memory kind :
             {legacy, chunked_vmm, default_pool, private_vmm, pinned, pageable}) {
            EXPECT_EQ(put_and_get_back(ends, kind, legacy, size), 2 * size);
            // There UCX's cuda_copy keeps targets that it classes as host memory.
            const bool is_left = peer == Peer::same_worker && !handles_errors && kind >= pinned;
            EXPECT_EQ(put_and_get_back(ends, legacy, kind, size), is_left ? 0 : 2 * size);
        }
        EXPECT_EQ(counter("fallbacks") + counter("proxy_bytes") + counter("mapped_regions"), 0);
    });
}

TEST_F(OwnProcess, MessagesArriveAndThoseOfTheHostTakeNoGpuMemory)
{
    for_each_endpoint({.ranks = 1}, [](const Ends& ends, Peer, bool handles_errors) {
        using enum Memory;
        constexpr size_t size = 5 * mib;
        for (const auto& [from, to] : {std::pair{legacy, legacy},
                                       {pageable, pageable},
                                       {pinned, legacy},
                                       {legacy, pinned},
                                       {managed, managed}}) {
            SCOPED_TRACE(testing::Message() << name_of(from) << " to " << name_of(to));
            const Checked source(size, 1, from);
            Checked target(size, 2, to);
            const uint64_t before = bytes_moved();
            ends.pass(source, target, size);
            target.expect_seed(1);
            EXPECT_TRUE(target.is_as_expected());
            if (from == to && from != managed) {
                EXPECT_EQ(bytes_moved() - before, from == legacy && !handles_errors ? size : 0);
            }
            EXPECT_TRUE(!on_simcuda() || from == managed ||
                        simulator::resources().device_bytes < 64 * mib);
        }
    });
}

// A program with one thread may send before it receives.
TEST_F(OwnProcess, SendsStayEagerForAsLongAsWithoutIpcx)
{
    const auto longest_eager = [](const char* enable) {
        const RunResult result =
            run_scenario({.ranks = 1,
                          .options = with({{"UCX_CUDA_IPCX_ENABLE", enable}}),
                          .checks_for_leaks = false},
                         [](Rank&) {
                             for (const Peer peer : {Peer::same_worker, Peer::other_worker}) {
                                 for (const bool handles_errors : {false, true}) {
                                     const Ends ends(peer, {.error_handling = handles_errors});
                                     for (const Memory kind : {Memory::legacy, Memory::pageable}) {
                                         const Checked source(mib, 1, kind);
                                         const Checked target(mib, 2, kind);
                                         size_t eager = 0;
                                         for (size_t too_long = mib; too_long - eager > 1;) {
                                             const size_t size = (eager + too_long) / 2;
                                             (ends.pass(source, target, size) ? eager : too_long) =
                                                 size;
                                         }
                                         std::cout << eager << " ";
                                     }
                                 }
                             }
                         });
        std::istringstream text(result.output.at(0));
        return std::vector<size_t>(std::istream_iterator<size_t>(text), {});
    };
    const std::vector<size_t> with_ipcx = longest_eager("y");
    const std::vector<size_t> without = longest_eager("n");
    ASSERT_EQ(with_ipcx.size(), 8);
    EXPECT_TRUE(std::ranges::equal(with_ipcx, without, std::greater_equal()))
        << testing::PrintToString(with_ipcx) << " against " << testing::PrintToString(without);
}

TEST_F(OwnProcess, AKeyDoesNotReachNewMemoryAtItsAddress)
{
    run_scenario({.ranks = 1, .messages = {"has freed the memory"}}, [](Rank&) {
        const Ends ends(Peer::other_worker, {});
        const Checked source(kib, 1);
        auto old = std::make_unique<Checked>(kib, 2);
        const CUdeviceptr address = old->address();
        const Remote remote(ends.initiator, ends.ep,
                            Exposed(ends.target_context(), address, kib).key());
        EXPECT_EQ(ends.wait(remote.post_put(source.address(), kib)), UCS_OK);
        old.reset();
        EXPECT_EQ(ends.wait(remote.post_put(source.address(), kib)), UCS_ERR_INVALID_ADDR);
        const Checked fresh(kib, 3);
        ASSERT_EQ(fresh.address(), address);
        EXPECT_EQ(ends.wait(remote.post_put(source.address(), kib)), UCS_ERR_INVALID_ADDR);
        EXPECT_TRUE(fresh.is_as_expected());
    });
}

TEST_F(OwnProcess, TwoGpusNeedNoAccessToEachOther)
{
    SKIP_UNLESS_SIMCUDA();
    run_scenario(
        {.ranks = 1, .options = with({{"SIMCUDA_DEVICES", "2"}}), .checks_for_leaks = false},
        [](Rank&) {
            const Ends ends(Peer::other_worker, {.error_handling = true});
            for (const Memory kind : {Memory::legacy, Memory::private_vmm, Memory::default_pool}) {
                const Checked source(mib, 1, kind);
                std::optional<PrimaryContext> second(std::in_place, 1);
                Checked target(mib, 2, kind);
                const Exposed exposed(ends.target_context(), target.address(), mib);
                const Remote remote(ends.initiator, ends.ep, exposed.key());
                EXPECT_EQ(ends.wait(remote.post_put(source.address(), mib)), UCS_OK)
                    << name_of(kind);
                target.expect_seed(1);
                EXPECT_TRUE(target.is_as_expected());
            }
            EXPECT_EQ(counter("proxy_bytes"), 2 * mib);
        });
}

void grant_to(int device, CUdeviceptr address)
{
    const CUmemAccessDesc access = device_access(device);
    CUmemoryPool pool = nullptr;
    REQUIRE_CU_OK(cuPointerGetAttribute(&pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address));
    CUdeviceptr start = 0;
    size_t size = 0;
    REQUIRE_CU_OK(cuMemGetAddressRange(&start, &size, address));
    REQUIRE_CU_OK(pool != nullptr ? cuMemPoolSetAccess(pool, &access, 1)
                                  : cuMemSetAccess(start, size, &access, 1));
}

TEST_F(OwnProcess, TwoGpusWithAccessToEachOtherTakeOneCopy)
{
    SKIP_UNLESS_SIMCUDA();
    run_scenario(
        {.ranks = 1, .options = with({{"SIMCUDA_DEVICES", "2"}}), .checks_for_leaks = false},
        [](Rank&) {
            constexpr size_t size = 8 * mib;
            const Ends ends(Peer::other_worker, {.error_handling = true});
            for (const Memory kind : {Memory::private_vmm, Memory::private_pool}) {
                const Checked source(size, 1, kind);
                const PrimaryContext second(1);
                Checked target(size, 2, kind);
                grant_to(1, source.address());
                grant_to(0, target.address());
                const Exposed exposed(ends.target_context(), target.address(), size);
                const Remote remote(ends.initiator, ends.ep, exposed.key());
                const uint64_t before = counter("driver_transfers");
                EXPECT_EQ(ends.wait(remote.post_put(source.address(), size)), UCS_OK);
                EXPECT_EQ(counter("driver_transfers") - before, 1) << name_of(kind);
                target.expect_seed(1);
                EXPECT_TRUE(target.is_as_expected());
            }
            EXPECT_EQ(counter("proxy_bytes"), 0);
        });
}

// UCX's own ucx.conf sets that price on Grace.
TEST_F(OwnProcess, APutFromTheHostKeepsItsOrderAtAnyPriceOfCudaCopys)
{
    run_scenario({.ranks = 1, .options = with({{"UCX_CUDA_COPY_BW", "800GBs"}})}, [](Rank&) {
        const Ends ends(Peer::same_worker, {});
        EXPECT_EQ(put_and_get_back(ends, Memory::pinned, Memory::legacy, mib), 2 * mib);
    });
}

TEST_F(OwnProcess, CopiesBetweenTwoGpusReadWhatEarlierOnesHaveWritten)
{
    SKIP_UNLESS_SIMCUDA();
    run_scenario(
        {.ranks = 1, .options = with({{"SIMCUDA_DEVICES", "2"}}), .checks_for_leaks = false},
        [](Rank&) {
            const Ends ends(Peer::other_worker, {.error_handling = true});
            const Checked first(kib, 1, Memory::private_vmm);
            Checked last(kib, 3, Memory::private_vmm);
            const PrimaryContext other_gpu(1);
            const Checked middle(kib, 2, Memory::private_vmm);
            const Exposed exposed_middle(ends.target_context(), middle.address(), kib);
            const Exposed exposed_last(ends.target_context(), last.address(), kib);
            const Remote to_middle(ends.initiator, ends.ep, exposed_middle.key());
            const Remote to_last(ends.initiator, ends.ep, exposed_last.key());
            for (uint64_t seed = 10; seed < 20; ++seed) {
                write_device(first.address(), random_bytes(kib, seed));
                to_middle.put_and_forget(first.address(), kib);
                to_middle.put_and_forget(first.address(), kib);
                to_last.put_and_forget(middle.address(), kib);
                EXPECT_EQ(ends.flush(), UCS_OK);
                last.expect_seed(seed);
                EXPECT_TRUE(last.is_as_expected());
            }
        });
}

} // namespace
} // namespace ipcx::test
