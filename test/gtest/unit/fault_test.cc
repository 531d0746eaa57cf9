// Every step of an import or a close fails in turn.
#include "gtest/unit/fixture.h"

namespace ipcx::test {
namespace {

constexpr std::array every_shape{Shape{Kind::legacy},
                                 Shape{Kind::vmm},
                                 Shape{Kind::vmm, 3},
                                 Shape{Kind::pool},
                                 Shape{Kind::vmm, 1, by_fabric},
                                 Shape{Kind::vmm, 3, by_fabric},
                                 Shape{Kind::pool, 1, by_fabric}};

#ifdef __SANITIZE_ADDRESS__
constexpr bool can_do_without_descriptors = false;
#else
constexpr bool can_do_without_descriptors = true;
#endif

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
std::string failing_call(unsigned nth, const std::function<void()>& body, bool this_thread = true)
{
    simulator::inject({.nth = nth, .this_thread = this_thread});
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
    Trial(const Owner& owner, const Key& key, const Key* connected = nullptr)
        : owner_(owner), key_(key)
    {
        if (connected != nullptr) {
            EXPECT_TRUE(instance->unpack(*connected));
            descriptors_when_connected_ = open_descriptors();
        }
        before_try_ = held_resources();
    }

    void judge(LeaseHandle lease, int device, const std::string& failed_call = "")
    {
        allow_for_failed_release(failed_call, before_try_);
        allow_for_failed_release(failed_call, at_start_);
        if (!lease) {
            EXPECT_EQ(counted(Counter::fallbacks), fallbacks_ + 1);
            EXPECT_TRUE(resources_return_to(before_try_));
            EXPECT_EQ(counted(Counter::mapped_regions), descriptors_when_connected_ ? 1 : 0);
            lease = instance->unpack(key_, device);
        }
        EXPECT_TRUE(shows_owners_bytes(lease, owner_, device));
        if (descriptors_when_connected_) {
            EXPECT_EQ(open_descriptors(), descriptors_when_connected_);
        }
        lease.reset();
        instance.reset();
        EXPECT_EQ(held_resources(), at_start_);
        EXPECT_EQ(open_descriptors(), descriptors_);
        EXPECT_EQ(counted(Counter::mapped_bytes), 0);
    }

    std::optional<Instance> instance{std::in_place};

private:
    const Owner& owner_;
    const Key key_;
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
        const Key other = owner.allocate({});
        const Key key = owner.allocate(shape);
        for (const int device : {0, 1}) {
            for_each_step([&](unsigned nth) {
                Trial trial(owner, key, &other);
                LeaseHandle lease;
                std::string call;
                on_new_thread([&] {
                    call = failing_call(nth, [&] { lease = trial.instance->unpack(key, device); });
                    EXPECT_TRUE(current_context() == nullptr || call == "cuCtxPopCurrent");
                });
                SCOPED_TRACE(call);
                const Lines warnings = take_messages();
                if (!lease || undoes_a_step(call)) {
                    EXPECT_TRUE(one_mentions(
                        warnings, {call, "CUDA_ERROR_UNKNOWN", lease ? "leaked" : "staging"}));
                }
                trial.judge(std::move(lease), device, call);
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
        const Key key = owner.allocate(shape);
        const cuda::Context second = primary_of(1);
        for_each_step([&](unsigned nth) {
            Trial trial(owner, key);
            LeaseHandle lease = trial.instance->unpack(key, 0);
            std::string call;
            on_new_thread([&] {
                call = failing_call(nth, [&] {
                    try {
                        lease->region().view_for(second);
                    } catch (const Error& error) {
                        EXPECT_TRUE(one_mentions({error.what()}, {"CUDA_ERROR_UNKNOWN"}));
                    }
                });
            });
            take_messages();
            EXPECT_TRUE(shows_owners_bytes(lease, owner, 0));
            trial.judge(std::move(lease), 1, call);
            EXPECT_EQ(take_messages(), Lines());
            return !call.empty();
        });
    });
}

TEST(Import, SurvivesEachHostAllocationFailing)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        const Key key = owner.allocate(shape);
        for_each_step([&](unsigned nth) {
            Trial trial(owner, key);
            LeaseHandle lease;
            {
                const FailingAllocation failing(nth);
                lease = trial.instance->unpack(key, 1);
            }
            if (!lease) {
                EXPECT_TRUE(one_mentions(take_messages(), {"out of host memory"}));
            }
            trial.judge(std::move(lease), 1);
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
            const Key key = owner.key_for(span);
            Instance instance;
            LeaseHandle lease;
            const bool fired = starving_owner(owner, nth, [&] { lease = instance.unpack(key); });
            lease = lease ? std::move(lease) : instance.unpack(key);
            EXPECT_TRUE(shows_owners_bytes(lease, owner));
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
            LeaseHandle lease = instance.unpack(owner.key_for(span));
            const bool fired = owner.run([](Holdings&) {
                const bool any = simulator::fired_faults().count != 0;
                simulator::clear_faults();
                for (const std::string& warning : take_messages()) {
                    EXPECT_TRUE(one_mentions({warning}, {"CUDA_ERROR_UNKNOWN", "leaked"}));
                }
                return any;
            });
            lease = lease ? std::move(lease) : instance.unpack(owner.key_for(span));
            EXPECT_TRUE(shows_owners_bytes(lease, owner));
            take_messages();
            return fired;
        });
    });
}

TEST(Import, SurvivesRunningOutOfDescriptors)
{
    SKIP_UNLESS_SIMCUDA();
    if (!can_do_without_descriptors) {
        GTEST_SKIP() << "UBSan opens a pipe to check a virtual call";
    }
    for_each_shape([](const Owner& owner, const Shape& shape) {
        const Key key = owner.allocate(shape);
        // The channel takes four, and each chunk or pool one more for a moment.
        for (size_t left = 0; left <= 4 + shape.chunks; ++left) {
            SCOPED_TRACE(left);
            Trial trial(owner, key);
            LeaseHandle lease;
            {
                const DescriptorShortage shortage(left);
                lease = trial.instance->unpack(key);
            }
            if (shape.kind == Kind::legacy || key.has_fabric_handle != 0 ||
                left == 4 + shape.chunks) {
                EXPECT_TRUE(lease);
            } else if (!lease) {
                EXPECT_TRUE(one_mentions(take_messages(), {"descriptors", "ulimit"}));
            }
            trial.judge(std::move(lease), 0);
        }
    });
}

TEST(Import, WorksOnceTheOwnerHasDescriptorsAgain)
{
    SKIP_UNLESS_SIMCUDA();
    if (!can_do_without_descriptors) {
        GTEST_SKIP() << "UBSan opens a pipe to check a virtual call";
    }
    with_owner([](const Owner& owner) {
        const Span span = owner.allocate({Kind::vmm, 3}).bounds;
        for (size_t left = 0; left <= 5; ++left) {
            SCOPED_TRACE(left);
            owner.restart();
            memory::Settings hasty = patient_settings();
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
        const Key key = owner.allocate(shape);
        Instance instance;
        EXPECT_CU_OK(cuDevicePrimaryCtxReset(0));
        EXPECT_CU_OK(cuDevicePrimaryCtxReset(1));
        const simcuda::Resources before = held_resources();
        ASSERT_EQ(before.active_contexts, 0);
        EXPECT_FALSE(instance.unpack(key));
        on_new_thread([&] { EXPECT_FALSE(instance.unpack(key, cuda::no_device)); });
        EXPECT_TRUE(one_mentions(take_messages(), {"no CUDA context"}));
        EXPECT_EQ(held_resources(), before);

        const PrimaryContext again;
        EXPECT_TRUE(shows_owners_bytes(instance.unpack(key), owner));
    });
}

void map_for_both_devices(Instance& instance, const Key& key, const Owner& owner)
{
    const LeaseHandle lease = instance.unpack(key);
    EXPECT_TRUE(shows_owners_bytes(lease, owner, 0));
    EXPECT_TRUE(shows_owners_bytes(lease, owner, 1));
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
                // A legacy mapping is closed on a thread of ipcx's.
                const bool is_legacy = shape.kind == Kind::legacy;
                call = failing_call(
                    nth, [&] { instance.reset(); }, !is_legacy);
                EXPECT_EQ(current_context() == own.get(), is_legacy || call != "cuCtxPopCurrent");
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

memory::Settings keeping(uint64_t regions)
{
    memory::Settings settings = patient_settings();
    settings.max_regions = regions;
    return settings;
}

TEST(Close, OfAReleasedKeyOutlastsEachHostAllocationFailing)
{
    SKIP_UNLESS_SIMCUDA();
    for_each_shape([](const Owner& owner, const Shape& shape) {
        const Key key = owner.allocate(shape);
        for_each_step([&](unsigned nth) {
            Instance instance(keeping(0));
            LeaseHandle lease = instance.unpack(key);
            {
                const FailingAllocation failing(nth);
                lease.reset();
            }
            EXPECT_TRUE(mapped_regions_become(0));
            return FailingAllocation::has_fired();
        });
    });
}

TEST(Close, OfAnEvictedRegionOutlastsEachHostAllocationFailing)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        for (const Shape& shape : each_kind) {
            SCOPED_TRACE(shape);
            const Key old = owner.allocate(shape);
            const Key key = owner.allocate({});
            for_each_step([&](unsigned nth) {
                Instance instance(keeping(1));
                instance.unpack(old);
                LeaseHandle lease;
                {
                    const FailingAllocation failing(nth);
                    lease = instance.unpack(key);
                }
                take_messages();
                EXPECT_TRUE(mapped_regions_become(1));
                EXPECT_EQ(held_resources().ipc_handles,
                          lease || shape.kind == Kind::legacy ? 1 : 0);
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
            const Key key = owner.allocate(shape);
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
            const Key key = owner.allocate(shape);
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
            const Key old = owner.allocate({Kind::vmm});
            Instance first;
            first.unpack(old);
            owner.replace_chunk(old.bounds.start, Hooks::off);
            const Key key = owner.key_for(old.bounds);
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
