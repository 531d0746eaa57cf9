// The buffers of a scenario that moves seeded data from sources into guarded targets.
#pragma once

#include "tools/bench/scenario/scenario.h"
#include "tools/bench/worker/contents.h"

namespace ipcx::bench {

// The places in a buffer that operations use. The gaps keep a transport from merging neighbours,
// and show writes that go too far.
class Slots {
public:
    Slots(const Workload& workload, uint64_t offset)
        : first_(margin + offset), stride_(round_up(workload.size, gap) + gap),
          count_(workload.slot_count())
    {
    }

    uint64_t count() const { return count_; }
    uint64_t at(uint64_t slot) const { return first_ + slot * stride_; }
    uint64_t buffer_size() const { return at(count_); }

private:
    static constexpr uint64_t margin = 4 * kib;
    static constexpr uint64_t gap = 256;

    uint64_t first_;
    uint64_t stride_;
    uint64_t count_;
};

// The base of the scenarios that copy slots of a source buffer into slots of a target buffer. The
// source holds seeded data and the target starts as guard bytes (see worker/contents.h), so that
// `check` finds both wrong bytes and stray writes.
class Flow : public Scenario {
public:
    void clear() override;
    void check() override;
    void drop_keys() override { remote_.reset(); }

protected:
    struct Role {
        bool has_source;
        bool has_target;
        uint32_t origin; // The rank whose source reaches this one's target.
    };

    Flow(const Stage& stage, Role role);

    // Sets up a flow in which each initiating rank puts to, gets from or sends to the next rank, as
    // the workload's operation says.
    explicit Flow(const Stage& stage);

    static bool initiates(const Stage& stage);
    static bool responds(const Stage& stage);

    // The slot of the origin's source that the last run wrote to this slot of the target.
    virtual std::optional<uint64_t> source_of(uint64_t slot) const { return slot; }

    // Gives the rank from whose source this slot of the target was written.
    virtual uint32_t origin_of(uint64_t /*slot*/) const { return origin_; }

    // Posts a put or get between these slots of the source and the target.
    ucs_status_ptr_t post_rma(uint64_t from, uint64_t to,
                              const ucp_request_param_t& parameters) const;
    void* source_at(uint64_t slot) const { return source_->pointer(source_slots_.at(slot)); }
    void* target_at(uint64_t slot) const { return target_->pointer(target_slots_.at(slot)); }

    Stage stage_;
    ucp_ep_h next_endpoint_;
    Slots source_slots_;
    Slots target_slots_;
    std::optional<Buffer> source_;
    std::optional<Buffer> target_;
    std::optional<RemoteBuffer> remote_; // The next rank's target for put, its source for get.

private:
    static Role ring_role(const Stage& stage);

    uint32_t origin_;
};

inline ucs_status_ptr_t Flow::post_rma(uint64_t from, uint64_t to,
                                       const ucp_request_param_t& parameters) const
{
    if (stage_.workload.operation == Operation::put) {
        return ucp_put_nbx(next_endpoint_, source_at(from), stage_.workload.size,
                           remote_->address() + target_slots_.at(to), remote_->key(), &parameters);
    }
    return ucp_get_nbx(next_endpoint_, target_at(to), stage_.workload.size,
                       remote_->address() + source_slots_.at(from), remote_->key(), &parameters);
}

} // namespace ipcx::bench
