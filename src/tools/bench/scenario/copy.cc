// The floor under any transport: the same bytes as one driver copy within one process.
#include "tools/bench/scenario/scenario.h"
#include "tools/bench/worker/contents.h"

namespace ipcx::bench {
namespace {

class CopyScenario : public Scenario {
public:
    explicit CopyScenario(const Stage& stage)
        : stage_(stage), size_(stage.workload.size * stage.workload.window),
          source_(stage.link.context(), stage.workload.memory,
                  stage.workload.source_offset + size_),
          target_(stage.link.context(), stage.workload.target_kind(),
                  stage.workload.target_offset + size_)
    {
        source_.repeat(seeded_tile(stage.seed));
    }

    void clear() override { target_.fill(guard_byte); }

    double run(uint64_t rounds) override
    {
        return stage_.time([&] {
            for (uint64_t round = 0; round < rounds && stage_.rank() == 0; ++round) {
                IPCX_REQUIRE_CU(cuMemcpyAsync, target_.address(stage_.workload.target_offset),
                                source_.address(stage_.workload.source_offset), size_,
                                stream_.handle());
                stream_.synchronize();
            }
        });
    }

    void check() override
    {
        if (stage_.rank() == 0) {
            Inspector inspector(target_);
            inspector.expect_guard_until(stage_.workload.target_offset);
            inspector.expect(seeded_tile(stage_.seed), stage_.workload.source_offset, size_);
        }
    }

    void drop_keys() override {}

private:
    Stage stage_;
    uint64_t size_;
    Buffer source_;
    Buffer target_;
    Stream stream_;
};

} // namespace

std::unique_ptr<Scenario> make_copy(const Stage& stage)
{
    return std::make_unique<CopyScenario>(stage);
}

} // namespace ipcx::bench
