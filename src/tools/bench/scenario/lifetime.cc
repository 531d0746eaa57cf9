// Scenarios in which memory comes and goes.
#include "tools/bench/scenario/flow.h"

#include <limits>
#include <thread>

namespace ipcx::bench {
namespace {

using namespace std::chrono_literals;

// Each message leaves from a new allocation, so no cache helps.
class FreshScenario : public Flow {
public:
    explicit FreshScenario(const Stage& stage)
        : Flow(stage, {false, responds(stage), 0}), tile_(seeded_tile(stage.seed_of(0)))
    {
    }

    double run(uint64_t rounds) override
    {
        const double seconds = stage_.time([&] {
            for (uint64_t round = 0; round < rounds; ++round) {
                pass_message(false);
            }
        });
        // Filling a buffer would take longer than all the rest, so only this message has data.
        pass_message(true);
        stage_.link.barrier(2);
        return seconds;
    }

private:
    void pass_message(bool with_data) const
    {
        const Link& link = stage_.link;
        const uint64_t size = stage_.workload.size;
        if (responds(stage_)) {
            link.wait(link.receive(0, Topic::data, target_at(0), size), "a receive");
            return;
        }
        const Buffer buffer(link.context(), stage_.workload.memory, source_slots_.at(0) + size);
        if (with_data) {
            buffer.repeat(tile_);
        }
        link.wait(link.send(1, Topic::data, buffer.pointer(source_slots_.at(0)), size), "a send");
    }

    std::vector<uint8_t> tile_;
};

// Rank 1 allocates and registers a buffer, rank 0 puts into it, and rank 1 frees it.
class FreshTargetScenario : public Flow {
public:
    explicit FreshTargetScenario(const Stage& stage) : Flow(stage, {initiates(stage), false, 0}) {}

    double run(uint64_t rounds) override
    {
        const double seconds = stage_.time([&] {
            for (uint64_t round = 0; round < rounds; ++round) {
                initiates(stage_) ? put() : offer(false);
            }
        });
        initiates(stage_) ? put() : offer(true);
        stage_.link.barrier(2);
        return seconds;
    }

private:
    void put() const
    {
        const Link& link = stage_.link;
        {
            const RemoteBuffer remote(next_endpoint_, link.trade("", 1, 1));
            leave_to_flush(ucp_put_nbx(next_endpoint_, source_at(0), stage_.workload.size,
                                       remote.address(), remote.key(), &Link::plain));
            link.flush(1);
        }
        link.signal(1);
    }

    void offer(bool checks) const
    {
        const Link& link = stage_.link;
        Buffer buffer(link.context(), stage_.workload.target_kind(), stage_.workload.size);
        if (checks) {
            buffer.fill(guard_byte);
        }
        link.trade(buffer.pack(), 0, 0);
        link.await_signal(0);
        if (checks) {
            Inspector(buffer).expect(seeded_tile(stage_.seed_of(0)), source_slots_.at(0),
                                     buffer.size());
        }
    }
};

// Frees memory that was never shared, in a process that does share some.
class FreeScenario : public Flow {
public:
    explicit FreeScenario(const Stage& stage) : Flow(stage) {}

    double run(uint64_t rounds) override
    {
        stage_.time([this] {
            if (initiates(stage_)) {
                leave_to_flush(post_rma(0, 0, Link::plain));
                stage_.link.flush(1);
            }
        });
        double seconds = 0;
        std::optional<Buffer> buffer;
        for (uint64_t round = 0; round < rounds && responds(stage_); ++round) {
            buffer.emplace(stage_.link.context(), stage_.workload.memory, stage_.workload.size);
            const auto start = Clock::now();
            buffer.reset();
            seconds += seconds_since(start);
        }
        return seconds;
    }
};

// Rank 1 reads from rank 0's buffer, keeps the key and goes to sleep. Rank 0 then frees the buffer.
class ReclaimScenario : public Scenario {
public:
    explicit ReclaimScenario(const Stage& stage)
        : stage_(stage), tile_(seeded_tile(stage.seed)),
          sample_(stage.link.context(), Memory::device, 64 * kib)
    {
    }

    void clear() override { sample_.fill(guard_byte); }

    double run(uint64_t /*rounds*/) override
    {
        remote_.reset();
        return stage_.rank() == 0 ? share_and_free() : read_and_leave();
    }

    void check() override
    {
        if (stage_.rank() == 1) {
            Inspector(sample_).expect(tile_, 0, sample_.size());
        }
    }

    void drop_keys() override { remote_.reset(); }

private:
    double read_and_leave()
    {
        const Link& link = stage_.link;
        link.barrier(2);
        remote_.emplace(link.endpoint(0), link.trade("", 0, 0));
        link.wait(ucp_get_nbx(link.endpoint(0), sample_.pointer(), sample_.size(),
                              remote_->address(), remote_->key(), &Link::plain),
                  "a get");
        link.signal(0);
        return 0;
    }

    double share_and_free() const
    {
        const Link& link = stage_.link;
        const auto size = static_cast<int64_t>(stage_.workload.size);
        link.barrier(2);
        std::optional<Buffer> buffer(std::in_place, link.context(), stage_.workload.memory, size);
        buffer->repeat(tile_);
        link.trade(buffer->pack(), 1, 1);
        link.await_signal(1);
        std::this_thread::sleep_for(2ms);

        const int64_t nearly_all_back = device_bytes_in_use() - size + size / 10;
        const auto start = Clock::now();
        buffer.reset();
        while (device_bytes_in_use() > nearly_all_back) {
            if (Clock::now() - start > patience) {
                return std::numeric_limits<double>::infinity();
            }
            std::this_thread::sleep_for(50us);
        }
        return seconds_since(start);
    }

    static constexpr auto patience = 500ms;

    Stage stage_;
    std::vector<uint8_t> tile_;
    Buffer sample_;
    std::optional<RemoteBuffer> remote_;
};

} // namespace

std::unique_ptr<Scenario> make_fresh(const Stage& stage)
{
    if (stage.workload.operation == Operation::put) {
        return std::make_unique<FreshTargetScenario>(stage);
    }
    return std::make_unique<FreshScenario>(stage);
}

std::unique_ptr<Scenario> make_free(const Stage& stage)
{
    return std::make_unique<FreeScenario>(stage);
}

std::unique_ptr<Scenario> make_reclaim(const Stage& stage)
{
    return std::make_unique<ReclaimScenario>(stage);
}

} // namespace ipcx::bench
