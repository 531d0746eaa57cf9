// Every step of an import or a close fails in turn.
#include "gtest/unit/fixture.h"

namespace ipcx::test {
namespace {

constexpr std::array every_shape{Shape{HandleType::legacy},
                                 Shape{HandleType::vmm},
                                 Shape{HandleType::vmm, 3},
                                 Shape{HandleType::pool},
                                 Shape{HandleType::vmm, 1, by_fabric},
                                 Shape{HandleType::vmm, 3, by_fabric},
                                 Shape{HandleType::pool, 1, by_fabric}};

// `step` returns whether its fault fired; the first that did not ends the series.
void for_each_step(const std::function<bool(unsigned nth)>& step)
{
    unsigned nth = 1;
    for (; !testing::Test::HasFailure(); ++nth) {
        SCOPED_TRACE("step " + std::to_string(nth));
        if (!step(nth)) {
            break;
        }
    }
    EXPECT_TRUE(nth > 1 || testing::Test::HasFailure()) << "no fault fired";
}

// The importer has two devices, and its second one is current.
void for_each_shape(const std::function<void(const Owner&, const Shape&)>& story)
{
    with_owner(with_devices(2), [&](const Owner& owner) {
        const PrimaryContext second(1);
        for (const Shape& shape : every_shape) {
            SCOPED_TRACE(shape);
            story(owner, shape);
        }
    });
}

// It has no context, and takes along whatever a failed call leaves on it.
void on_new_thread(const std::function<void()>& body)
{
    std::thread(body).join();
}

// Gives the call that failed, if the series reached the fault.
std::string failing_call(unsigned nth, const std::function<void()>& body)
{
    simulator::inject({.nth = nth, .this_thread = true});
    body();
    std::string call = simulator::fired_faults().last_call;
    simulator::clear_faults();
    return call;
}

// Fails the nth host allocation of the owner's background threads. Returns whether it came to that.
bool starving_owner(const Owner& owner, unsigned nth, const std::function<void()>& body)
{
    owner.run([nth](Holdings& holdings) {
        holdings.failing.emplace(nth, FailingAllocation::On::other_threads);
    });
    body();
    return owner.run([](Holdings& holdings) {
        holdings.failing.reset();
        return FailingAllocation::has_fired();
    });
}

// A hold on a context that the driver would not take back is the one leak that is allowed.
void allow_for_failed_release(const std::string& call, simcuda::Resources& baseline)
{
    if (call == "cuDevicePrimaryCtxRelease") {
        baseline.primary_retains = held_resources().primary_retains;
    }
}

bool undoes_a_step(const std::string& call)
{
    return call == "cuDevicePrimaryCtxRelease" || call == "cuCtxPopCurrent";
}

// Whether or not the first try has failed, the memory can be had, and nothing stays in the end.
class Trial {
public:
    // If `connected`, the channel is open beforehand.
    Trial(const Owner& owner, const PackedRkey& key, const PackedRkey* connected = nullptr)
        : owner_(owner), key_(key)
    {
        if (connected != nullptr) {
            EXPECT_TRUE(instance->unpack(*connected));
            descriptors_when_connected_ = open_descriptors();
        }
        before_try_ = held_resources();
    }

    void judge(RkeyHandle rkey, int device, const std::string& failed_call = "")
    {
        allow_for_failed_release(failed_call, before_try_);
        allow_for_failed_release(failed_call, at_start_);
        if (!rkey) {
            EXPECT_EQ(counted(Counter::fallbacks), fallbacks_ + 1);
            EXPECT_TRUE(resources_return_to(before_try_));
            EXPECT_EQ(counted(Counter::mapped_regions), descriptors_when_connected_ ? 1 : 0);
            rkey = instance->unpack(key_, device);
        }
        EXPECT_TRUE(shows_owners_bytes(rkey, owner_, device));
        if (descriptors_when_connected_) {
            EXPECT_EQ(open_descriptors(), descriptors_when_connected_);
        }
        rkey.reset();
        instance.reset();
        EXPECT_EQ(held_resources(), at_start_);
        EXPECT_EQ(open_descriptors(), descriptors_);
        EXPECT_EQ(counted(Counter::mapped_bytes), 0);
    }

    std::optional<Instance> instance{std::in_place};

private:
    const Owner& owner_;
    const PackedRkey key_;
    const size_t descriptors_ = open_descriptors();
    const uint64_t fallbacks_ = counted(Counter::fallbacks);
    simcuda::Resources at_start_ = held_resources();
    simcuda::Resources before_try_;
    std::optional<size_t> descriptors_when_connected_;
};

TEST(Import, SurvivesEachDriverCallFailing)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        const PackedRkey other = owner.allocate({});
        const PackedRkey key = owner.allocate(shape);
        for (const int device : {0, 1}) {
            for_each_step([&](unsigned nth) {
                Trial trial(owner, key, &other);
                RkeyHandle rkey;
                std::string call;
                on_new_thread([&] {
                    call = failing_call(nth, [&] { rkey = trial.instance->unpack(key, device); });
                    EXPECT_TRUE(current_context() == nullptr || call == "cuCtxPopCurrent");
                });
                SCOPED_TRACE(call);
                const Lines warnings = take_messages(rkey ? log::Level::warn : log::Level::diag);
                if (!rkey || undoes_a_step(call)) {
                    EXPECT_TRUE(one_mentions(
                        warnings, {call, "CUDA_ERROR_UNKNOWN", rkey ? "leaked" : "a GPU buffer"}));
                }
                trial.judge(std::move(rkey), device, call);
                EXPECT_EQ(take_messages(), Lines());
                return !call.empty();
            });
        }
    });
}

TEST(Import, ForASecondDeviceSurvivesEachDriverCallFailing)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        const PackedRkey key = owner.allocate(shape);
        const cuda::Context second = primary_of(1);
        for_each_step([&](unsigned nth) {
            Trial trial(owner, key);
            RkeyHandle rkey = trial.instance->unpack(key, 0);
            std::string call;
            on_new_thread([&] {
                call = failing_call(nth, [&] {
                    try {
                        rkey->region().mapping_for(second);
                    } catch (const Error& error) {
                        EXPECT_TRUE(one_mentions({error.what()}, {"CUDA_ERROR_UNKNOWN"}));
                    }
                });
            });
            take_messages();
            EXPECT_TRUE(shows_owners_bytes(rkey, owner, 0));
            trial.judge(std::move(rkey), 1, call);
            EXPECT_EQ(take_messages(), Lines());
            return !call.empty();
        });
    });
}

TEST(Import, SurvivesEachHostAllocationFailing)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        const PackedRkey key = owner.allocate(shape);
        for_each_step([&](unsigned nth) {
            Trial trial(owner, key);
            RkeyHandle rkey;
            {
                const FailingAllocation failing(nth);
                rkey = trial.instance->unpack(key, 1);
            }
            if (!rkey) {
                EXPECT_TRUE(one_mentions(take_messages(), {"out of host memory"}));
            }
            trial.judge(std::move(rkey), 1);
            return FailingAllocation::has_fired();
        });
    });
}

TEST(Import, SurvivesEachHostAllocationOfTheOwnerFailing)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        const Span span = owner.allocate(shape).bounds;
        for_each_step([&](unsigned nth) {
            owner.restart();
            const PackedRkey key = owner.key_for(span);
            Instance instance;
            RkeyHandle rkey;
            const bool fired = starving_owner(owner, nth, [&] { rkey = instance.unpack(key); });
            rkey = rkey ? std::move(rkey) : instance.unpack(key);
            EXPECT_TRUE(shows_owners_bytes(rkey, owner));
            take_messages();
            return fired;
        });
    });
}

TEST(Import, SurvivesEachDriverCallOfTheOwnerFailing)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        const Span span = owner.allocate(shape).bounds;
        for_each_step([&](unsigned nth) {
            owner.restart();
            Instance instance;
            owner.run([nth](Holdings&) { simulator::inject({.nth = nth}); });
            RkeyHandle rkey = instance.unpack(owner.key_for(span));
            const bool fired = owner.run([](Holdings&) {
                const bool any = simulator::fired_faults().count != 0;
                simulator::clear_faults();
                for (const std::string& warning : take_messages()) {
                    EXPECT_TRUE(one_mentions({warning}, {"CUDA_ERROR_UNKNOWN", "leaked"}));
                }
                return any;
            });
            rkey = rkey ? std::move(rkey) : instance.unpack(owner.key_for(span));
            EXPECT_TRUE(shows_owners_bytes(rkey, owner));
            take_messages();
            return fired;
        });
    });
}

TEST(Import, SurvivesRunningOutOfDescriptors)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        const PackedRkey key = owner.allocate(shape);
        // The channel takes four, and each chunk or pool one more for a moment.
        for (size_t left = 0; left <= 4 + shape.chunks; ++left) {
            SCOPED_TRACE(left);
            Trial trial(owner, key);
            RkeyHandle rkey;
            {
                const DescriptorShortage shortage(left);
                rkey = trial.instance->unpack(key);
            }
            if (shape.kind == HandleType::legacy || key.has_fabric_handle != 0 ||
                left == 4 + shape.chunks) {
                EXPECT_TRUE(rkey);
            } else if (!rkey) {
                EXPECT_TRUE(one_mentions(take_messages(), {"descriptors", "ulimit"}));
            }
            trial.judge(std::move(rkey), 0);
        }
    });
}

TEST(Import, WorksOnceTheOwnerHasDescriptorsAgain)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const Span span = owner.allocate({HandleType::vmm, 3}).bounds;
        for (size_t left = 0; left <= 5; ++left) {
            SCOPED_TRACE(left);
            owner.restart();
            DispatcherSettings hasty = patient_settings();
            hasty.channel.timeout = 100ms;
            owner.run([left](Holdings& holdings) { holdings.shortage.emplace(left); });
            Instance(hasty).unpack(owner.key_for(span));
            owner.run([](Holdings& holdings) {
                holdings.shortage.reset();
                EXPECT_LE(take_messages().size(), 1);
            });
            take_messages();
            Instance instance;
            EXPECT_TRUE(shows_owners_bytes(instance.unpack(owner.key_for(span)), owner));
        }
    });
}

TEST(Import, WithoutAContextMakesNone)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        const PackedRkey key = owner.allocate(shape);
        Instance instance;
        EXPECT_CU_OK(cuDevicePrimaryCtxReset(0));
        EXPECT_CU_OK(cuDevicePrimaryCtxReset(1));
        const simcuda::Resources before = held_resources();
        ASSERT_EQ(before.active_contexts, 0);
        EXPECT_FALSE(instance.unpack(key));
        on_new_thread([&] { EXPECT_FALSE(instance.unpack(key, cuda::no_device)); });
        EXPECT_TRUE(one_mentions(take_messages(log::Level::diag), {"no CUDA context"}));
        EXPECT_EQ(held_resources(), before);

        const PrimaryContext again;
        EXPECT_TRUE(shows_owners_bytes(instance.unpack(key), owner));
    });
}

void map_for_both_devices(Instance& instance, const PackedRkey& key, const Owner& owner)
{
    const RkeyHandle rkey = instance.unpack(key);
    EXPECT_TRUE(shows_owners_bytes(rkey, owner, 0));
    EXPECT_TRUE(shows_owners_bytes(rkey, owner, 1));
}

TEST(Close, WarnsOfEachStepThatFails)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        for_each_step([&](unsigned nth) {
            std::optional<Instance> instance(std::in_place);
            const simcuda::Resources before = held_resources();
            map_for_both_devices(*instance, owner.allocate(shape), owner);
            const uint64_t ranges_freed = simulator::call_count("cuMemAddressFree");
            std::string call;
            on_new_thread([&] {
                const OwnContext own;
                call = failing_call(nth, [&] { instance.reset(); });
                EXPECT_EQ(current_context() == own.get(), call != "cuCtxPopCurrent");
            });
            SCOPED_TRACE(call);
            const Lines warnings = take_messages();
            // Entering the relaxed capture mode takes nothing that could leak.
            if (call.empty() || (call == "cuThreadExchangeStreamCaptureMode" && warnings.empty())) {
                EXPECT_EQ(warnings, Lines());
                EXPECT_EQ(held_resources(), before);
            } else {
                EXPECT_TRUE(one_mentions(warnings, {call, "CUDA_ERROR_UNKNOWN", "leaked "}));
            }
            if (call == "cuMemUnmap") {
                EXPECT_EQ(simulator::call_count("cuMemAddressFree"), ranges_freed);
                EXPECT_EQ(held_resources().vmm_mappings, before.vmm_mappings + 1);
                EXPECT_EQ(held_resources().vmm_handles, before.vmm_handles);
            }
            // The free that nobody waits for any more still ends, and must before the next step.
            if (call == "cuStreamQuery") {
                EXPECT_TRUE(eventually([&] {
                    return held_resources().imported_pointers == before.imported_pointers;
                }));
            }
            EXPECT_EQ(held_resources().active_contexts, before.active_contexts);
            return !call.empty();
        });
    });
}

TEST(Close, AfterAResetIsSilentAndActivatesNoContext)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        const PrimaryContext first(0);
        const PrimaryContext second(1);
        std::optional<Instance> instance(std::in_place);
        simcuda::Resources before = held_resources();
        map_for_both_devices(*instance, owner.allocate(shape), owner);
        EXPECT_CU_OK(cuDevicePrimaryCtxReset(0));
        EXPECT_CU_OK(cuDevicePrimaryCtxReset(1));
        before.active_contexts = 0;
        before.primary_retains = held_resources().primary_retains;
        const uint64_t retains = simulator::call_count("cuDevicePrimaryCtxRetain");
        on_new_thread([&] { instance.reset(); });
        EXPECT_EQ(simulator::call_count("cuDevicePrimaryCtxRetain"), retains);
        EXPECT_EQ(held_resources(), before);
        EXPECT_EQ(take_messages(), Lines());
    });
}

DispatcherSettings keeping(uint64_t regions)
{
    DispatcherSettings settings = patient_settings();
    settings.cache.max_regions = regions;
    return settings;
}

TEST(Close, OfAReleasedKeyNeedsNoHostAllocationOnItsThread)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        Instance instance(keeping(0));
        RkeyHandle rkey = instance.unpack(owner.allocate(shape));
        {
            const FailingAllocation failing(1);
            rkey.reset();
        }
        EXPECT_FALSE(FailingAllocation::has_fired());
        EXPECT_TRUE(mapped_regions_become(0));
    });
}

TEST(Close, OfAnEvictedRegionOutlastsEachHostAllocationFailing)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        for (const Shape& shape : each_kind) {
            SCOPED_TRACE(shape);
            const PackedRkey old = owner.allocate(shape);
            const PackedRkey key = owner.allocate({});
            for_each_step([&](unsigned nth) {
                Instance instance(keeping(1));
                instance.unpack(old);
                RkeyHandle rkey;
                {
                    const FailingAllocation failing(nth);
                    rkey = instance.unpack(key);
                }
                take_messages();
                EXPECT_TRUE(mapped_regions_become(1));
                EXPECT_EQ(held_resources().ipc_handles,
                          rkey || shape.kind == HandleType::legacy ? 1 : 0);
                return FailingAllocation::has_fired();
            });
        }
    });
}

TEST(Close, OfFreedMemoryOutlastsEachHostAllocationFailing)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        for_each_step([&](unsigned nth) {
            const PackedRkey key = owner.allocate(shape);
            Instance instance;
            instance.unpack(key);
            {
                const FailingAllocation failing(nth, FailingAllocation::On::other_threads);
                owner.free(key);
                EXPECT_TRUE(mapped_regions_become(0));
            }
            for (const std::string& warning : take_messages()) {
                EXPECT_TRUE(one_mentions({warning}, {"leaked a peer's record"}));
            }
            return FailingAllocation::has_fired();
        });
    });
}

TEST(Close, OfFreedMemoryOutlastsEachHostAllocationOfTheOwnerFailing)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        for_each_step([&](unsigned nth) {
            const PackedRkey key = owner.allocate(shape);
            Instance instance;
            instance.unpack(key);
            const bool fired = owner.run([nth, span = key.bounds](Holdings& holdings) {
                {
                    const FailingAllocation failing(nth);
                    holdings.free(span.start, Hooks::on);
                }
                return FailingAllocation::has_fired();
            });
            EXPECT_TRUE(mapped_regions_become(0));
            return fired;
        });
    });
}

TEST(Close, OfMemoryFreedUnseenOutlastsEachHostAllocationOfTheOwnerFailing)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        for_each_step([&](unsigned nth) {
            const PackedRkey old = owner.allocate({HandleType::vmm});
            Instance first;
            first.unpack(old);
            owner.replace_chunk(old.bounds.start, Hooks::off);
            const PackedRkey key = owner.key_for(old.bounds);
            // The owner learns of the free from another importer's watch.
            const bool fired = starving_owner(owner, nth, [&] { Instance().unpack(key); });
            Instance().unpack(key);
            EXPECT_TRUE(mapped_regions_become(0));
            take_messages();
            return fired;
        });
    });
}

} // namespace
} // namespace ipcx::test
