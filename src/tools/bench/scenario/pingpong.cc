// Two ranks send in turn. A round is two operations, so the figure is the one-way latency.
#include "tools/bench/scenario/flow.h"

namespace ipcx::bench {
namespace {

class PingpongScenario : public Flow {
public:
    explicit PingpongScenario(const Stage& stage) : Flow(stage, {true, true, stage.next()}) {}

    double run(uint64_t rounds) override
    {
        const Link& link = stage_.link;
        const uint32_t peer = stage_.next();
        const uint64_t size = stage_.workload.size;
        return stage_.time([&] {
            for (uint64_t turn = 0; turn < 2 * rounds; ++turn) {
                link.wait(turn % 2 == link.rank()
                              ? link.send(peer, Topic::data, source_at(0), size)
                              : link.receive(peer, Topic::data, target_at(0), size),
                          "a tag message");
            }
        });
    }
};

} // namespace

std::unique_ptr<Scenario> make_pingpong(const Stage& stage)
{
    return std::make_unique<PingpongScenario>(stage);
}

} // namespace ipcx::bench
