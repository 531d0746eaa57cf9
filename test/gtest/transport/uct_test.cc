// What UCT promises and UCP gives no direct handle on: iovs, cancelling, destroying an endpoint
// with work under way, and invalidating a registration.
#include "gtest/transport/fixture.h"

#include "compat/layout.h"

#include <ucs/async/async_fwd.h>

extern "C" ucs_status_t uct_md_mem_dereg_v2(uct_md_h md, const ipcx::layout::DeregParams* params);

namespace ipcx::test {
namespace {

struct Completion : uct_completion_t {
    Completion()
        : uct_completion_t{[](uct_completion_t* self) { ++static_cast<Completion*>(self)->calls; },
                           1, UCS_OK}
    {
    }

    int calls = 0;
};

// cuda_ipcx alone, with an endpoint to the other rank, and a key for that rank's buffer. A lone
// rank is its own other.
class Transport {
public:
    Transport(const Rank& rank, const Checked& own)
    {
        open();
        uct_iface_attr_t attributes{};
        require_ucs(uct_iface_query(iface, &attributes), "uct_iface_query");
        Bytes device(attributes.device_addr_len);
        Bytes address(attributes.iface_addr_len);
        uct_iface_get_device_address(iface, reinterpret_cast<uct_device_addr_t*>(device.data()));
        uct_iface_get_address(iface, reinterpret_cast<uct_iface_addr_t*>(address.data()));
        EXPECT_TRUE(reaches(device, address)) << "its own process";
        if (rank.size() > 1) {
            rank.send_bytes(rank.other(), address);
            address = rank.receive_bytes(rank.other());
        }
        EXPECT_TRUE(reaches(device, address));
        Bytes other_host = device;
        ++other_host[0];
        EXPECT_FALSE(reaches(other_host, address));
        Bytes other_version = address;
        ++other_version[0];
        EXPECT_FALSE(reaches(device, other_version));

        uct_ep_params_t params{};
        params.field_mask =
            UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
        params.iface = iface;
        params.dev_addr = reinterpret_cast<uct_device_addr_t*>(device.data());
        params.iface_addr = reinterpret_cast<uct_iface_addr_t*>(address.data());
        require_ucs(uct_ep_create(&params, &ep), "uct_ep_create");

        require_ucs(uct_md_mem_reg(md, as_pointer(own.address()), own.size(), UCT_MD_MEM_ACCESS_ALL,
                                   &registration),
                    "uct_md_mem_reg");
        Bytes packed(256);
        require_ucs(uct_md_mkey_pack(md, registration, packed.data()), "uct_md_mkey_pack");
        theirs = {own.address(), own.size(), packed};
        if (rank.size() > 1) {
            theirs.send(rank, rank.other());
            theirs = PackedKey::receive(rank, rank.other());
        }
        key = unpack();
    }
    Transport(const Transport&) = delete;
    Transport& operator=(const Transport&) = delete;

    ~Transport()
    {
        uct_rkey_release(component, &key);
        if (registration != nullptr) {
            uct_md_mem_dereg(md, registration);
        }
        if (ep != nullptr) {
            uct_ep_destroy(ep);
        }
        uct_iface_close(iface);
        uct_worker_destroy(worker);
        ucs_async_context_destroy(async);
        uct_md_close(md);
    }

    uct_rkey_bundle_t unpack() const
    {
        uct_rkey_bundle_t unpacked{};
        require_ucs(uct_rkey_unpack(component, theirs.bytes.data(), &unpacked), "uct_rkey_unpack");
        return unpacked;
    }

    void invalidate()
    {
        using Params = layout::DeregParams;
        Completion done;
        const Params params{Params::has_memh | Params::has_flags | Params::has_completion,
                            Params::invalidate, std::exchange(registration, nullptr), &done};
        EXPECT_EQ(uct_md_mem_dereg_v2(md, &params), UCS_OK);
        EXPECT_EQ(done.calls, 1);
    }

    ucs_status_t get(CUdeviceptr to, size_t size, uct_completion_t* completion) const
    {
        const uct_iov_t iov{as_pointer(to), size, nullptr, 0, 1};
        return uct_ep_get_zcopy(ep, &iov, 1, theirs.address, key.rkey, completion);
    }

    ucs_status_t wait(const Completion& completion) const
    {
        EXPECT_TRUE(eventually([&] { return uct_worker_progress(worker), completion.calls != 0; }));
        uct_worker_progress(worker);
        EXPECT_EQ(completion.calls, 1);
        EXPECT_EQ(completion.count, 0) << "it was called before its last transfer had ended";
        return completion.status;
    }

    uct_component_h component = nullptr;
    uct_md_h md = nullptr;
    ucs_async_context_t* async = nullptr;
    uct_worker_h worker = nullptr;
    uct_iface_h iface = nullptr;
    uct_ep_h ep = nullptr;
    uct_mem_h registration = nullptr;
    PackedKey theirs;
    uct_rkey_bundle_t key{};

private:
    void open()
    {
        uct_component_h* components = nullptr;
        unsigned count = 0;
        require_ucs(uct_query_components(&components, &count), "uct_query_components");
        component = components[0];
        uct_release_component_list(components);

        uct_md_config_t* md_config = nullptr;
        require_ucs(uct_md_config_read(component, nullptr, nullptr, &md_config),
                    "uct_md_config_read");
        require_ucs(uct_md_open(component, "cuda_ipcx", md_config, &md), "uct_md_open");
        uct_config_release(md_config);
        require_ucs(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_MUTEX, &async), "async");
        require_ucs(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker), "uct_worker_create");

        uct_iface_config_t* config = nullptr;
        require_ucs(uct_md_iface_config_read(md, "cuda_ipcx", nullptr, nullptr, &config),
                    "iface config");
        uct_iface_params_t params{};
        params.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE;
        params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
        params.mode.device = {"cuda_ipcx", "cuda"};
        require_ucs(uct_iface_open(md, worker, &params, config, &iface), "uct_iface_open");
        uct_config_release(config);
        uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    }

    bool reaches(const Bytes& device, const Bytes& address) const
    {
        return uct_iface_is_reachable(
                   iface, reinterpret_cast<const uct_device_addr_t*>(device.data()),
                   reinterpret_cast<const uct_iface_addr_t*>(address.data())) != 0;
    }
};

// Rank 0 runs the body against rank 1's buffer of seed 1.
void run_initiator(const Scenario& scenario, const std::function<void(Transport&)>& body)
{
    run_scenario(scenario, [&](Rank& rank) {
        const Checked own(mib, rank.index());
        Transport transport(rank, own);
        if (rank.index() == 0) {
            body(transport);
        }
        rank.barrier();
    });
}

// As UCX's own tests of transports connect.
TEST(Uct, ReachesItsOwnProcessUntilTheKeyIsInvalidated)
{
    run_scenario({.ranks = 1, .messages = {"withdrawn the key"}}, [](Rank& rank) {
        const Checked own(mib, 1);
        Checked fetched(mib, 2);
        Transport transport(rank, own);
        Completion completion;
        ASSERT_EQ(transport.get(fetched.address(), mib, &completion), UCS_INPROGRESS);
        EXPECT_EQ(transport.wait(completion), UCS_OK);
        fetched.expect_seed(1);
        EXPECT_TRUE(fetched.is_as_expected());
        transport.invalidate();
        EXPECT_EQ(transport.get(fetched.address(), mib, nullptr), UCS_ERR_INVALID_ADDR);
    });
}

TEST(Uct, AnInvalidatedKeyFailsThroughAProxyToo)
{
    run_scenario({.messages = {"withdrawn the key"}}, [](Rank& rank) {
        const Checked own(mib, 1, Memory::private_vmm);
        Transport transport(rank, own);
        for (const ucs_status_t expected : {UCS_OK, UCS_ERR_INVALID_ADDR}) {
            Completion completion;
            if (rank.index() == importer) {
                ASSERT_EQ(transport.get(own.address(), mib, &completion), UCS_INPROGRESS);
                EXPECT_EQ(transport.wait(completion), expected);
            }
            rank.barrier();
            if (rank.index() == owner && expected == UCS_OK) {
                transport.invalidate();
            }
            rank.barrier();
        }
    });
}

TEST(Uct, WhatWasCancelledIsNotCopiedByAnOwnerThatGoesOn)
{
    run_scenario({}, [](Rank& rank) {
        const Checked own(mib, rank.index(), Memory::private_vmm);
        const Checked untouched(mib, 5);
        const Transport transport(rank, own);
        if (rank.index() == importer) {
            Completion first;
            Completion got;
            Completion flushed;
            transport.get(own.address(), mib, &first);
            EXPECT_EQ(transport.wait(first), UCS_OK);
            rank.stop(owner);
            transport.get(untouched.address(), mib, &got);
            const auto progress_a_while = [&] {
                eventually([&] { return uct_worker_progress(transport.worker), false; }, 50ms);
            };
            progress_a_while();
            EXPECT_EQ(uct_ep_flush(transport.ep, UCT_FLUSH_FLAG_CANCEL, &flushed), UCS_INPROGRESS);
            progress_a_while();
            EXPECT_EQ(transport.wait(got), UCS_ERR_CANCELED);
            EXPECT_EQ(transport.wait(flushed), UCS_OK);
            rank.resume(owner);

            Completion again;
            transport.get(own.address(), mib, &again);
            EXPECT_EQ(transport.wait(again), UCS_OK);
            EXPECT_TRUE(untouched.is_as_expected());
        }
        rank.barrier();
    });
}

TEST(Uct, SeveralIovsAreOneOperationThatHappensWholeOrNotAtAll)
{
    run_initiator({.messages = {"outside the key"}}, [](Transport& transport) {
        Checked first(1001, 2);
        Checked second(300, 3, Memory::vmm);
        Checked third(5 * kib, 4, Memory::managed);
        std::array iov{uct_iov_t{as_pointer(first.address()), 1001, nullptr, 0, 1},
                       uct_iov_t{nullptr, 0, nullptr, 0, 1},
                       uct_iov_t{as_pointer(second.address()), 50, nullptr, 100, 3},
                       uct_iov_t{as_pointer(third.address()), 5 * kib, nullptr, 0, 1}};
        Completion done;
        EXPECT_EQ(uct_ep_get_zcopy(transport.ep, iov.data(), iov.size(),
                                   transport.theirs.address + mib - 2000, transport.key.rkey,
                                   &done),
                  UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(uct_iface_flush(transport.iface, 0, nullptr), UCS_OK);
        EXPECT_EQ(transport.get(first.address(), 0, &done), UCS_OK);
        EXPECT_TRUE(first.is_as_expected());

        EXPECT_EQ(uct_ep_get_zcopy(transport.ep, iov.data(), iov.size(), transport.theirs.address,
                                   transport.key.rkey, &done),
                  UCS_INPROGRESS);
        EXPECT_EQ(uct_iface_flush(transport.iface, 0, nullptr), UCS_INPROGRESS);
        EXPECT_EQ(transport.wait(done), UCS_OK);
        const Bytes bytes = random_bytes(mib, 1);
        first.expect(std::span(bytes).first(1001));
        for (const size_t i : {0, 1, 2}) {
            second.expect(std::span(bytes).subspan(1001 + 50 * i, 50), 100 * i);
        }
        third.expect(std::span(bytes).subspan(1151, 5 * kib));
        for (const Checked* buffer : {&first, &second, &third}) {
            EXPECT_TRUE(buffer->is_as_expected());
        }
        EXPECT_EQ(counter("driver_bytes"), 5 * kib) << "managed memory is not for the kernel";
    });
}

TEST(Uct, EveryFlushReportsTheFailureOfATransferWithoutACompletion)
{
    SKIP_UNLESS_SIMCUDA();
    run_initiator({.options = with({{"UCX_CUDA_IPCX_ENGINE", "driver"}}),
                   .messages = {"cuMemcpyAsync failed"}},
                  [](Transport& transport) {
                      const Checked local(kib, 2);
                      simulator::inject({.call = "cuMemcpyAsync"});
                      EXPECT_EQ(transport.get(local.address(), kib, nullptr), UCS_INPROGRESS);
                      Completion flushed;
                      EXPECT_EQ(uct_ep_flush(transport.ep, 0, &flushed), UCS_INPROGRESS);
                      EXPECT_EQ(transport.wait(flushed), UCS_ERR_IO_ERROR);
                      EXPECT_EQ(uct_ep_flush(transport.ep, 0, nullptr), UCS_ERR_IO_ERROR);
                      EXPECT_EQ(uct_iface_flush(transport.iface, 0, nullptr), UCS_ERR_IO_ERROR);
                      EXPECT_EQ(transport.get(local.address(), kib, nullptr), UCS_ERR_IO_ERROR);
                      EXPECT_TRUE(local.is_as_expected());
                  });
}

TEST(Uct, CancellingDropsWhatIsQueuedAndOutwaitsWhatRuns)
{
    SKIP_UNLESS_SIMCUDA();
    run_initiator({.options = by_kernel}, [](Transport& transport) {
        Checked running(mib, 2);
        const Checked queued(4, 3, Memory::managed); // A driver copy has to wait for the kernel.
        std::array<Completion, 3> done;
        std::optional<simulator::PausedStreams> paused(std::in_place);
        EXPECT_EQ(transport.get(running.address(), mib, &done[0]), UCS_INPROGRESS);
        EXPECT_EQ(transport.get(queued.address(), 4, &done[1]), UCS_INPROGRESS);
        EXPECT_EQ(uct_ep_flush(transport.ep, UCT_FLUSH_FLAG_CANCEL, &done[2]), UCS_INPROGRESS);
        for (int i = 0; i < 100; ++i) {
            uct_worker_progress(transport.worker);
        }
        EXPECT_EQ(done[0].calls + done[2].calls, 0);
        paused.reset();
        EXPECT_EQ(transport.wait(done[2]), UCS_OK);
        EXPECT_EQ(transport.wait(done[0]), UCS_ERR_CANCELED);
        EXPECT_EQ(transport.wait(done[1]), UCS_ERR_CANCELED);
        running.expect_seed(1);
        EXPECT_TRUE(running.is_as_expected());
        EXPECT_TRUE(queued.is_as_expected());
    });
}

TEST(Uct, DestroyingAnEndpointCompletesEverythingOnceItsCopiesHaveEnded)
{
    run_initiator({.options = by_kernel}, [](Transport& transport) {
        Checked running(mib, 2);
        std::array<Completion, 2> done;
        EXPECT_EQ(transport.get(running.address(), mib, &done[0]), UCS_INPROGRESS);
        EXPECT_EQ(uct_ep_flush(transport.ep, 0, &done[1]), UCS_INPROGRESS);
        uct_ep_destroy(std::exchange(transport.ep, nullptr));
        running.expect_seed(1);
        EXPECT_TRUE(running.is_as_expected());
        EXPECT_EQ(uct_iface_flush(transport.iface, 0, nullptr), UCS_OK);
        for (const Completion& completion : done) {
            EXPECT_EQ(completion.calls, 1);
            const ucs_status_t status = transport.wait(completion);
            EXPECT_TRUE(status == UCS_OK || status == UCS_ERR_CANCELED) << status;
        }
    });
}

TEST(Uct, AnInvalidatedRegistrationsKeysFailUnpackedOrNot)
{
    run_scenario({.messages = {"withdrawn the key"}}, [](Rank& rank) {
        const Checked own(mib, rank.index());
        Transport transport(rank, own);
        const Checked local(kib, 2);
        Completion done;
        if (rank.index() == 1) {
            rank.barrier();
            transport.invalidate();
            rank.barrier();
        } else {
            rank.barrier();
            rank.barrier();
            EXPECT_EQ(transport.get(local.address(), kib, &done), UCS_ERR_INVALID_ADDR);
            uct_rkey_release(transport.component, &transport.key);
            transport.key = transport.unpack();
            EXPECT_EQ(transport.get(local.address(), kib, nullptr), UCS_ERR_INVALID_ADDR);
            EXPECT_TRUE(local.is_as_expected());
        }
        rank.barrier();
    });
}

} // namespace
} // namespace ipcx::test
