#include "tools/bench/scenario/scenario.h"

namespace ipcx::bench {

std::unique_ptr<Scenario> make_scenario(const Stage& stage)
{
    switch (stage.workload.pattern) {
    case Pattern::stream:
        return make_stream(stage);
    case Pattern::pingpong:
        return make_pingpong(stage);
    case Pattern::scatter:
    case Pattern::sgl:
    case Pattern::fenced:
    case Pattern::batch:
        return make_scatter(stage);
    case Pattern::fresh:
        return make_fresh(stage);
    case Pattern::halo:
        return make_halo(stage);
    case Pattern::free:
        return make_free(stage);
    case Pattern::tensors:
    case Pattern::release:
    case Pattern::growing:
        return make_tensors(stage);
    case Pattern::reclaim:
        return make_reclaim(stage);
    case Pattern::copy:
        return make_copy(stage);
    case Pattern::answered:
    case Pattern::neighbours:
        return make_answered(stage);
    case Pattern::alltoall:
        return make_alltoall(stage);
    }
    throw std::logic_error("unknown pattern");
}

} // namespace ipcx::bench
