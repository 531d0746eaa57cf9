// One operation after another, with a limit on how many are outstanding.
#include "tools/bench/scenario/flow.h"
#include "tools/bench/worker/kernels.h"

#include <algorithm>
#include <deque>

namespace ipcx::bench {
namespace {

// Counts the operations in one direction, and walks through the slots.
class Window {
public:
    Window(const Workload& workload, uint64_t operations)
        : limit_(workload.window), slot_count_(workload.slot_count()), unposted_(operations)
    {
        parameters_.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
        parameters_.user_data = this;
    }
    Window(const Window&) = delete;
    Window& operator=(const Window&) = delete;
    ~Window() = default;

    const ucp_request_param_t& for_sending(uint32_t flags)
    {
        parameters_.op_attr_mask |= flags;
        parameters_.cb.send = complete;
        return parameters_;
    }

    const ucp_request_param_t& for_receiving()
    {
        parameters_.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t*,
                                 void* window) { complete(request, status, window); };
        return parameters_;
    }

    // Calls `post` with a slot for as long as there is room.
    template <typename Post>
    void fill(Post post)
    {
        for (; unposted_ > 0 && outstanding_ < limit_; --unposted_) {
            ucs_status_ptr_t request = post(slot_);
            slot_ = slot_ + 1 == slot_count_ ? 0 : slot_ + 1;
            if (UCS_PTR_IS_PTR(request)) {
                ++outstanding_;
            } else if (request != nullptr) {
                check_ucx(UCS_PTR_STATUS(request), "posting a transfer");
            }
        }
    }

    bool is_finished() const
    {
        if (failure_ != UCS_OK) {
            check_ucx(failure_, "a transfer");
        }
        return unposted_ == 0 && outstanding_ == 0;
    }

private:
    static void complete(void* request, ucs_status_t status, void* window)
    {
        auto& self = *static_cast<Window*>(window);
        --self.outstanding_;
        self.failure_ = status == UCS_OK ? self.failure_ : status;
        ucp_request_free(request);
    }

    int64_t limit_;
    uint64_t slot_count_;
    uint64_t unposted_;
    int64_t outstanding_ = 0; // A callback can come before the posting call returns.
    uint64_t slot_ = 0;
    ucs_status_t failure_ = UCS_OK;
    ucp_request_param_t parameters_{};
};

class StreamScenario : public Flow {
public:
    explicit StreamScenario(const Stage& stage) : Flow(stage)
    {
        map_regions();
        if (stage.workload.kernel_us > 0 && initiates(stage)) {
            kernels_.emplace();
            kernel_stream_.emplace();
        }
    }

    double run(uint64_t rounds) override
    {
        operations_ = rounds * stage_.workload.window;
        ends_.assign(stage_.workload.p99 && initiates(stage_) ? operations_ + 1 : 0, {});
        const double seconds =
            stage_.time([this] { stage_.workload.window == 1 ? run_lone() : run_window(); });
        if (stage_.workload.quiet_ms != 0) {
            return initiates(stage_) ? seconds_after_quiet_ : 0;
        }
        // The coordinator divides by the rounds.
        return stage_.workload.p99 ? p99_seconds() * static_cast<double>(rounds) : seconds;
    }

    void drop_keys() override
    {
        Flow::drop_keys();
        remote_regions_.clear();
    }

private:
    std::optional<uint64_t> source_of(uint64_t slot) const override
    {
        return slot < operations_ ? std::optional(slot) : std::nullopt;
    }

    bool is_tag() const { return stage_.workload.operation == Operation::tag; }
    bool receives() const { return is_tag() && responds(stage_); }

    // There UCP would take shortcuts that no transfer of GPU memory has. Ruling them out leaves
    // UCP's own cost: a request for each operation, and two messages for each rendezvous.
    bool is_floor() const { return stage_.workload.memory == Memory::shared_host; }

    ucs_status_ptr_t post(uint64_t slot, const ucp_request_param_t& parameters) const
    {
        if (!is_tag()) {
            return post_rma(slot, slot, parameters);
        }
        const auto send = is_floor() ? &Link::send_acknowledged : &Link::send;
        return (stage_.link.*send)(stage_.next(), Topic::data, source_at(slot),
                                   stage_.workload.size, parameters);
    }

    ucs_status_ptr_t post_receive(uint64_t slot, const ucp_request_param_t& parameters) const
    {
        return stage_.link.receive(stage_.previous(), Topic::data, target_at(slot),
                                   stage_.workload.size, parameters);
    }

    void run_window() const
    {
        Window sending(stage_.workload, initiates(stage_) ? operations_ : 0);
        Window receiving(stage_.workload, receives() ? operations_ : 0);
        const auto& for_sending =
            sending.for_sending((is_floor() ? UCP_OP_ATTR_FLAG_NO_IMM_CMPL : 0) |
                                (is_tag() ? Link::nonblocking.op_attr_mask : 0));
        const auto& for_receiving = receiving.for_receiving();
        while (!sending.is_finished() || !receiving.is_finished()) {
            receiving.fill([&](uint64_t slot) { return post_receive(slot, for_receiving); });
            sending.fill([&](uint64_t slot) { return post(slot, for_sending); });
            stage_.link.progress();
        }
        if (initiates(stage_) && !is_tag()) {
            stage_.link.flush(stage_.next());
        }
    }

    // A put or send may complete before it has landed; a flush or the receiver's signal may not.
    void run_lone()
    {
        const Link& link = stage_.link;
        if (!initiates(stage_) && !receives()) {
            return;
        }
        note_end(0);
        seconds_after_quiet_ = 0;
        for (uint64_t done = 0; done < operations_; ++done) {
            const std::optional<Clock::time_point> woken = keep_quiet();
            run_kernel();
            const uint64_t slot = done % source_slots_.count();
            ucs_status_ptr_t receiving = receives() ? post_receive(slot, Link::plain) : nullptr;
            ucs_status_ptr_t sending = initiates(stage_) ? post(slot, Link::plain) : nullptr;
            compute();
            link.wait(receiving, "a receive");
            if (receives()) {
                link.wait(link.send(stage_.previous(), Topic::upward, nullptr, 0), "a reply");
            }
            link.wait(sending, "a transfer");
            if (initiates(stage_) && is_tag()) {
                link.wait(link.receive(stage_.next(), Topic::upward, nullptr, 0), "a reply");
            } else if (stage_.workload.operation == Operation::put) {
                link.flush(stage_.next());
            }
            note_end(done + 1);
            seconds_after_quiet_ += woken ? seconds_since(*woken) : 0;
        }
    }

    // Gives the end of the pause, if there is one.
    std::optional<Clock::time_point> keep_quiet() const
    {
        if (stage_.workload.quiet_ms == 0 || !initiates(stage_)) {
            return std::nullopt;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(stage_.workload.quiet_ms));
        return Clock::now();
    }

    void note_end(uint64_t operations)
    {
        if (!ends_.empty()) {
            ends_[operations] = Clock::now();
        }
    }

    double p99_seconds() const
    {
        std::vector<std::chrono::duration<double>> times;
        for (size_t index = 1; index < ends_.size(); ++index) {
            times.emplace_back(ends_[index] - ends_[index - 1]);
        }
        std::ranges::sort(times);
        return times.empty() ? 0 : times[(times.size() * 99 - 1) / 100].count();
    }

    void run_kernel() const
    {
        if (kernels_) {
            kernels_->occupy(*kernel_stream_, std::chrono::microseconds(stage_.workload.kernel_us));
            kernel_stream_->synchronize();
        }
    }

    void compute() const
    {
        if (stage_.workload.compute_us > 0 && initiates(stage_)) {
            const auto end = Clock::now() + std::chrono::microseconds(stage_.workload.compute_us);
            while (Clock::now() < end) {
            }
        }
    }

    // Fills the transport's cache: reads once from each allocation, and holds on to its key.
    void map_regions()
    {
        constexpr uint64_t region_size = 4 * kib;
        const Link& link = stage_.link;
        for (uint32_t index = 0; index < stage_.workload.regions; ++index) {
            Buffer& own =
                regions_.emplace_back(link.context(), stage_.workload.memory, region_size);
            remote_regions_.emplace_back(next_endpoint_,
                                         link.trade(own.pack(), stage_.previous(), stage_.next()));
        }
        if (regions_.empty()) {
            return;
        }
        const Buffer scratch(link.context(), stage_.workload.memory, region_size);
        for (const RemoteBuffer& region : remote_regions_) {
            leave_to_flush(ucp_get_nbx(next_endpoint_, scratch.pointer(), region_size,
                                       region.address(), region.key(), &Link::plain));
        }
        link.flush(stage_.next());
        link.barrier(stage_.workload.ranks);
    }

    uint64_t operations_ = 0;
    double seconds_after_quiet_ = 0;
    std::vector<Clock::time_point> ends_; // By the operations done; only for a percentile.
    std::optional<Kernels> kernels_;
    std::optional<Stream> kernel_stream_;
    std::deque<Buffer> regions_;
    std::deque<RemoteBuffer> remote_regions_;
};

} // namespace

std::unique_ptr<Scenario> make_stream(const Stage& stage)
{
    return std::make_unique<StreamScenario>(stage);
}

} // namespace ipcx::bench
