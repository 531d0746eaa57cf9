#include "tools/bench/scenario/flow.h"

namespace ipcx::bench {

Flow::Flow(const Stage& stage, Role role)
    : stage_(stage), next_endpoint_(stage.link.endpoint(stage.next())),
      source_slots_(stage.workload, stage.workload.source_offset),
      target_slots_(stage.workload, stage.workload.target_offset), origin_(role.origin)
{
    if (role.has_source) {
        source_.emplace(stage.link.context(), stage.workload.memory, source_slots_.buffer_size());
        source_->repeat(seeded_tile(stage.seed_of(stage.rank())));
    }
    if (role.has_target) {
        target_.emplace(stage.link.context(), stage.workload.target_kind(),
                        target_slots_.buffer_size());
        target_->fill(guard_byte);
    }
}

Flow::Flow(const Stage& stage) : Flow(stage, ring_role(stage))
{
    if (stage.workload.operation == Operation::tag) {
        return;
    }
    std::optional<Buffer>& offered = stage.workload.operation == Operation::put ? target_ : source_;
    const std::string packed =
        stage.link.trade(offered ? offered->pack() : "", stage.previous(), stage.next());
    if (initiates(stage)) {
        remote_.emplace(next_endpoint_, packed);
    }
}

bool Flow::initiates(const Stage& stage)
{
    return stage.workload.initiates(stage.rank());
}

bool Flow::responds(const Stage& stage)
{
    return stage.workload.ranks > 2 || stage.rank() == stage.step();
}

Flow::Role Flow::ring_role(const Stage& stage)
{
    if (stage.workload.operation == Operation::get) {
        return {responds(stage), initiates(stage), stage.next()};
    }
    return {initiates(stage), responds(stage), stage.previous()};
}

void Flow::clear()
{
    if (target_) {
        target_->fill(guard_byte);
    }
}

void Flow::check()
{
    if (!target_) {
        return;
    }
    uint32_t origin = origin_;
    std::vector<uint8_t> tile = seeded_tile(stage_.seed_of(origin));
    Inspector inspector(*target_);
    for (uint64_t slot = 0; slot < target_slots_.count(); ++slot) {
        if (const auto from = source_of(slot)) {
            if (origin_of(slot) != origin) {
                origin = origin_of(slot);
                tile = seeded_tile(stage_.seed_of(origin));
            }
            inspector.expect_guard_until(target_slots_.at(slot));
            inspector.expect(tile, source_slots_.at(*from), stage_.workload.size_in_slot(slot));
        }
    }
    inspector.expect_guard_until(target_->size());
}

} // namespace ipcx::bench
