// New tensors, each sent once: what counts is the cost of mapping them, and of freeing them.
#include "tools/bench/scenario/scenario.h"
#include "tools/bench/worker/buffer.h"
#include "tools/bench/worker/contents.h"

#include <deque>

namespace ipcx::bench {
namespace {

class TensorsScenario : public Scenario {
public:
    explicit TensorsScenario(const Stage& stage)
        : stage_(stage), tile_(seeded_tile(stage.seed)),
          target_(stage.link.context(), stage.workload.target_kind(), length_of(count() - 1))
    {
    }

    void clear() override { target_.fill(guard_byte); }

    double run(uint64_t rounds) override
    {
        double seconds = 0;
        for (uint64_t round = 0; round < rounds; ++round) {
            if (stage_.rank() == 0) {
                allocate();
            }
            const double sending = stage_.time([this] { pass_each(); });
            const double freeing = stage_.time([this] { allocations_.clear(); });
            seconds += stage_.workload.pattern == Pattern::release ? freeing : sending;
        }
        return seconds;
    }

    void check() override
    {
        if (stage_.rank() == 1) {
            Inspector(target_).expect(tile_, offset_of(count() - 1), target_.size());
        }
    }

    void drop_keys() override {}

private:
    uint64_t count() const { return stage_.workload.window; }
    bool grows() const { return stage_.workload.pattern == Pattern::growing; }
    bool is_one_range() const { return grows() || stage_.workload.memory == Memory::chunked_vmm; }
    uint64_t length_of(uint64_t index) const
    {
        return stage_.workload.size * (grows() ? index + 1 : 1);
    }
    uint64_t offset_of(uint64_t index) const
    {
        return is_one_range() && !grows() ? index * stage_.workload.size : 0;
    }

    void allocate()
    {
        const uint64_t each = is_one_range() ? count() : 1;
        for (uint64_t index = 0; index < count(); index += each) {
            allocations_.emplace_back(stage_.link.context(), stage_.workload.memory,
                                      each * stage_.workload.size);
        }
        allocations_.back().repeat(tile_); // Only the last message is checked.
    }

    void pass_each() const
    {
        const Link& link = stage_.link;
        for (uint64_t index = 0; index < count(); ++index) {
            if (stage_.rank() == 0) {
                const Buffer& source = allocations_[is_one_range() ? 0 : index];
                link.wait(
                    link.send(1, Topic::data, source.pointer(offset_of(index)), length_of(index)),
                    "a send");
            } else {
                link.wait(link.receive(0, Topic::data, target_.pointer(), length_of(index)),
                          "a receive");
            }
        }
    }

    Stage stage_;
    std::vector<uint8_t> tile_;
    Buffer target_;
    std::deque<Buffer> allocations_;
};

} // namespace

std::unique_ptr<Scenario> make_tensors(const Stage& stage)
{
    return std::make_unique<TensorsScenario>(stage);
}

} // namespace ipcx::bench
