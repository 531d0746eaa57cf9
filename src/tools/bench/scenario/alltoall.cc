// Each rank sends a tag message to each other. A buffer has a slot for each rank.
#include "tools/bench/scenario/flow.h"

namespace ipcx::bench {
namespace {

class AlltoallScenario : public Flow {
public:
    explicit AlltoallScenario(const Stage& stage) : Flow(stage, {true, true, 0})
    {
        // A barrier would finish connecting only the endpoints to and from rank 0.
        for (uint32_t distance = 1; distance < stage.workload.ranks; ++distance) {
            stage.link.trade("", ahead(distance), behind(distance));
        }
    }

    double run(uint64_t rounds) override
    {
        return stage_.time([&] {
            for (uint64_t round = 0; round < rounds; ++round) {
                exchange();
            }
        });
    }

private:
    std::optional<uint64_t> source_of(uint64_t slot) const override
    {
        return slot == stage_.rank() ? std::nullopt : std::optional<uint64_t>(stage_.rank());
    }

    uint32_t origin_of(uint64_t slot) const override { return static_cast<uint32_t>(slot); }

    uint32_t ahead(uint32_t distance) const
    {
        return (stage_.rank() + distance) % stage_.workload.ranks;
    }
    uint32_t behind(uint32_t distance) const { return ahead(stage_.workload.ranks - distance); }

    void exchange()
    {
        const Link& link = stage_.link;
        const uint64_t size = stage_.workload.size;
        for (uint32_t distance = 1; distance < stage_.workload.ranks; ++distance) {
            const uint32_t peer = behind(distance);
            requests_.push_back(link.receive(peer, Topic::data, target_at(peer), size));
        }
        for (uint32_t distance = 1; distance < stage_.workload.ranks; ++distance) {
            const uint32_t peer = ahead(distance);
            requests_.push_back(
                link.send(peer, Topic::data, source_at(peer), size, Link::nonblocking));
        }
        link.wait_all(requests_, "a tag message");
    }

    std::vector<ucs_status_ptr_t> requests_;
};

} // namespace

std::unique_ptr<Scenario> make_alltoall(const Stage& stage)
{
    return std::make_unique<AlltoallScenario>(stage);
}

} // namespace ipcx::bench
