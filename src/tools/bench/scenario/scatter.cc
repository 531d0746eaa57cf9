// Many small blocks to shuffled places, then a flush: how inference servers move a KV cache.
#include "tools/bench/scenario/flow.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace ipcx::bench {
namespace {

class ScatterScenario : public Flow {
public:
    explicit ScatterScenario(const Stage& stage)
        : Flow(stage), sources_(stage.workload.window), targets_(stage.workload.window)
    {
        std::iota(targets_.begin(), targets_.end(), 0);
        std::shuffle(targets_.begin(), targets_.end(), std::minstd_rand(targets_.size()));
        for (uint32_t slot = 0; slot < targets_.size(); ++slot) {
            sources_[targets_[slot]] = slot;
        }
        if (initiates(stage)) {
            local_ =
                (stage.workload.operation == Operation::put ? source_ : target_)->registration();
            if (stage.workload.pattern == Pattern::sgl) {
                make_lists();
            }
            endpoints_.push_back(next_endpoint_);
            while (endpoints_.size() < stage.workload.endpoints) {
                endpoints_.push_back(stage.link.connect_again(stage.next()));
            }
        }
    }

    double run(uint64_t rounds) override
    {
        return stage_.time([&] {
            for (uint64_t round = 0; round < rounds && initiates(stage_); ++round) {
                if (stage_.workload.pattern == Pattern::batch) {
                    copy_by_batch_call();
                    continue;
                }
                stage_.workload.pattern == Pattern::sgl ? post_lists() : post_each();
                endpoints_.size() == 1 ? stage_.link.flush(stage_.next()) : stage_.link.flush_all();
            }
        });
    }

    void drop_keys() override
    {
        Flow::drop_keys();
        for (; endpoints_.size() > 1; endpoints_.pop_back()) {
            stage_.link.wait(ucp_ep_close_nbx(endpoints_.back(), &Link::plain),
                             "closing an endpoint");
        }
    }

private:
    std::optional<uint64_t> source_of(uint64_t slot) const override { return sources_[slot]; }

    void post_each()
    {
        ucp_request_param_t parameters{};
        // As a floor, UCP must take a request for each operation, as it does for GPU memory.
        const bool is_floor = stage_.workload.memory == Memory::shared_host;
        parameters.op_attr_mask =
            UCP_OP_ATTR_FIELD_MEMH | (is_floor ? UCP_OP_ATTR_FLAG_NO_IMM_CMPL : 0);
        parameters.memh = local_;
        for (uint32_t slot = 0, turn = 0; slot < targets_.size(); ++slot) {
            next_endpoint_ = endpoints_[turn];
            turn = turn + 1 == endpoints_.size() ? 0 : turn + 1;
            leave_to_flush(post_rma(slot, targets_[slot], parameters));
            if (stage_.workload.pattern == Pattern::fenced) {
                stage_.link.fence();
            }
        }
    }

    // What vLLM's own offload does.
    void copy_by_batch_call()
    {
        if (cuda::driver.copy_batch == nullptr) {
            throw Unsupported("the CUDA driver has no cuMemcpyBatchAsync");
        }
        std::vector<CUdeviceptr> to;
        std::vector<CUdeviceptr> from;
        for (uint32_t slot = 0; slot < targets_.size(); ++slot) {
            to.push_back(target_->address(target_slots_.at(targets_[slot])));
            from.push_back(source_->address(source_slots_.at(slot)));
        }
        lengths_.assign(targets_.size(), stage_.workload.size);
        const Stream& stream = stream_ ? *stream_ : stream_.emplace();
        require(cuda::copy_batch(to, from, lengths_, stream.handle()));
        stream.synchronize();
    }

    void make_lists()
    {
        for (uint32_t slot = 0; slot < targets_.size(); ++slot) {
            pointers_.push_back(source_at(slot));
            addresses_.push_back(remote_->address() + target_slots_.at(targets_[slot]));
        }
        lengths_.assign(targets_.size(), stage_.workload.size);
        registrations_.assign(targets_.size(), local_);
        keys_.assign(targets_.size(), remote_->key());
    }

    void post_lists() const
    {
        ucp_dt_local_sgl_t local{};
        local.field_mask = UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS |
                           UCP_DT_LOCAL_SGL_FIELD_MEMHS;
        local.buffers = pointers_.data();
        local.lengths = lengths_.data();
        local.memhs = registrations_.data();
        const ucp_dt_remote_sgl_t remote = {UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                                UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                                                UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                            addresses_.data(), lengths_.data(), keys_.data()};

        ucp_request_param_t parameters{};
        parameters.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE_DATATYPE |
                                  UCP_OP_ATTR_FIELD_REMOTE | UCP_OP_ATTR_FIELD_REMOTE_COUNT;
        parameters.datatype = ucp_dt_make_sgl();
        parameters.remote_datatype = ucp_dt_make_sgl();
        parameters.remote = &remote;
        parameters.remote_count = pointers_.size();
        stage_.link.wait(ucp_put_nbx(next_endpoint_, &local, pointers_.size(),
                                     UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID, &parameters),
                         "a scatter-gather put");
    }

    std::vector<uint32_t> sources_; // By target slot.
    std::vector<uint32_t> targets_; // By source slot.
    ucp_mem_h local_ = nullptr;
    std::vector<ucp_ep_h> endpoints_; // The link owns the first.
    std::optional<Stream> stream_;

    std::vector<void*> pointers_;
    std::vector<size_t> lengths_;
    std::vector<ucp_mem_h> registrations_;
    std::vector<uint64_t> addresses_;
    std::vector<ucp_rkey_h> keys_;
};

} // namespace

std::unique_ptr<Scenario> make_scatter(const Stage& stage)
{
    return std::make_unique<ScatterScenario>(stage);
}

} // namespace ipcx::bench
