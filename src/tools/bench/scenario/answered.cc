// A window of tag messages, then an answer of one byte: how osu_bw measures bandwidth. With the
// answer in host memory only one process uses the GPU, so no time slice is part of the figure.
#include "tools/bench/scenario/flow.h"

namespace ipcx::bench {
namespace {

class AnsweredScenario : public Flow {
public:
    explicit AnsweredScenario(const Stage& stage)
        : Flow(stage), tile_(seeded_tile(stage.seed_of(1))),
          answer_(stage.link.context(), stage.workload.answer_memory, 1)
    {
        initiates(stage) ? answer_.fill(guard_byte) : answer_.repeat(tile_);
    }

    void clear() override
    {
        Flow::clear();
        if (initiates(stage_)) {
            answer_.fill(guard_byte);
        }
    }

    double run(uint64_t rounds) override
    {
        if (responds(stage_)) {
            post_receives();
        }
        return stage_.time([&] {
            for (uint64_t round = 1; round <= rounds; ++round) {
                initiates(stage_) ? ask() : answer(round < rounds);
            }
        });
    }

    void check() override
    {
        Flow::check();
        Inspector(answer_).expect(tile_, 0, 1);
    }

private:
    void ask()
    {
        const Link& link = stage_.link;
        for (uint32_t slot = 0; slot < source_slots_.count(); ++slot) {
            requests_.push_back(link.send(1, Topic::data, source_at(slot),
                                          stage_.workload.size_in_slot(slot), Link::nonblocking));
        }
        link.wait_all(requests_, "a send");
        link.wait(link.receive(1, Topic::upward, answer_.pointer(), 1), "an answer");
    }

    // The next receives go before the answer, so that no message is unexpected.
    void answer(bool expects_more)
    {
        const Link& link = stage_.link;
        link.wait_all(requests_, "a receive");
        if (expects_more) {
            post_receives();
        }
        link.wait(link.send(0, Topic::upward, answer_.pointer(), 1, Link::blocking), "an answer");
    }

    void post_receives()
    {
        for (uint32_t slot = 0; slot < source_slots_.count(); ++slot) {
            requests_.push_back(stage_.link.receive(0, Topic::data, target_at(slot),
                                                    stage_.workload.size_in_slot(slot)));
        }
    }

    std::vector<uint8_t> tile_;
    Buffer answer_;
    std::vector<ucs_status_ptr_t> requests_;
};

} // namespace

std::unique_ptr<Scenario> make_answered(const Stage& stage)
{
    return std::make_unique<AnsweredScenario>(stage);
}

} // namespace ipcx::bench
