#include "tools/bench/worker/worker.h"

#include "tools/bench/scenario/scenario.h"
#include "tools/bench/worker/buffer.h"
#include "tools/bench/worker/kernels.h"
#include "tools/common/child.h"

#include <algorithm>
#include <ctime>
#include <deque>
#include <latch>
#include <sched.h>
#include <unistd.h>

namespace ipcx::bench {
namespace {

// To the rank's turn among the cores that the process has. UCX's and ipcx's threads come later, and
// inherit the core.
void bind_to_one_core(uint32_t rank)
{
    cpu_set_t cores;
    need(sched_getaffinity(0, sizeof(cores), &cores) == 0, "sched_getaffinity");
    const uint32_t wanted = rank % CPU_COUNT(&cores);
    for (uint32_t core = 0, seen = 0; core < CPU_SETSIZE; ++core) {
        if (CPU_ISSET(core, &cores) && seen++ != wanted) {
            CPU_CLR(core, &cores);
        }
    }
    need(sched_setaffinity(0, sizeof(cores), &cores) == 0, "sched_setaffinity");
}

uint32_t usable_cores()
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

double process_cpu_seconds()
{
    return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

class Worker {
public:
    Worker(const WorkerSocket& socket, const RankRequest& start);

    Message<RankReply> greeting() const;
    Message<RankReply> carry_out(const Message<RankRequest>& request);
    void close_ucx()
    {
        links_.clear();
        context_.reset();
    }

private:
    Message<RankReply> prepare(const Workload& workload, uint64_t seed);
    RankReply run(const RankRequest& request);
    std::jthread start_progress_thread(const Link& link) const;
    void release();
    void in_each_thread(const std::function<void(uint32_t)>& step);

    const WorkerSocket& socket_;
    uint32_t rank_;
    Features features_;
    Device device_;
    bool simulated_;
    double cpu_seconds_before_ucx_ = 0;
    double start_up_seconds_ = 0;
    std::optional<UcpContext> context_;
    std::deque<Link> links_; // By thread, as are the scenarios.
    std::vector<std::unique_ptr<Scenario>> scenarios_;
    std::optional<Kernels> kernels_; // Only while this rank is the busy one.
    std::optional<Buffer> matrix_;   // Only while it decodes.
    Workload workload_;
};

Worker::Worker(const WorkerSocket& socket, const RankRequest& start)
    : socket_(socket), rank_(start.rank), features_(start.features), device_(start.device),
      simulated_(device_.description().find("simcuda") != std::string::npos)
{
    if (features_.bound) {
        bind_to_one_core(rank_);
    }
    device_.make_current();
    cpu_seconds_before_ucx_ = process_cpu_seconds();
    const auto began = Clock::now();
    context_.emplace(features_);
    start_up_seconds_ = seconds_since(began);
}

Message<RankReply> Worker::greeting() const
{
    return {{.simulated = simulated_}, device_.description() + ", UCX " + ucp_get_version_string()};
}

Message<RankReply> Worker::carry_out(const Message<RankRequest>& request)
{
    const RankRequest& header = request.header;
    switch (header.command) {
    case Command::open: {
        const auto began = Clock::now();
        links_.emplace_back(context_->handle(), features_, rank_);
        start_up_seconds_ += seconds_since(began);
        return {{}, links_.back().address()};
    }
    case Command::connect:
        links_.at(header.thread).connect(header.rank, request.text);
        break;
    case Command::prepare:
        return prepare(header.workload, header.seed);
    case Command::clear:
        in_each_thread([this](uint32_t thread) { scenarios_[thread]->clear(); });
        break;
    case Command::run:
        return {run(header)};
    case Command::check:
        in_each_thread([this](uint32_t thread) { scenarios_[thread]->check(); });
        break;
    case Command::release:
        release();
        break;
    case Command::footprint:
        return {{.footprint = {pinned_host_bytes(), device_bytes_in_use(), start_up_seconds_,
                               process_cpu_seconds() - cpu_seconds_before_ucx_}}};
    case Command::start:
    case Command::exit:
        throw std::logic_error("a worker starts and exits only once");
    }
    return {};
}

Message<RankReply> Worker::prepare(const Workload& workload, uint64_t seed)
{
    workload_ = workload;
    scenarios_.resize(workload.threads);
    const uint32_t spinning =
        workload.ranks * workload.threads * (workload.polling == Polling::thread ? 2 : 1);
    in_each_thread([&](uint32_t thread) {
        Link& link = links_.at(thread);
        link.set_yielding(simulated_ || (!features_.bound && spinning > usable_cores()));
        scenarios_[thread] = make_scenario({link, workload, seed * max_threads + thread});
        link.barrier(workload.ranks);
    });
    if (workload.busy != Busy::none && rank_ == (workload.busy == Busy::peer ? 1 : 0)) {
        kernels_.emplace();
        if (workload.busy == Busy::decode) {
            matrix_.emplace(context_->handle(), Memory::device, Kernels::matrix_size).fill(0);
        }
    }
    return {{.plugin_loaded = !loaded_library("libuct_ipcx").empty()},
            links_.front().transports_to((rank_ + 1) % workload.ranks)};
}

RankReply Worker::run(const RankRequest& request)
{
    std::optional<Load> load;
    double step_alone = 0;
    if (kernels_) {
        load.emplace(device_, *kernels_, matrix_ ? matrix_->address() : 0);
    }
    if (matrix_) {
        load->take_mean_step();
        std::this_thread::sleep_for(std::chrono::milliseconds(30));
        step_alone = load->take_mean_step();
    }
    std::vector<double> seconds(workload_.threads);
    in_each_thread([&](uint32_t thread) {
        std::jthread progress_thread;
        if (workload_.polling == Polling::thread && workload_.initiates(rank_)) {
            progress_thread = start_progress_thread(links_[thread]);
        }
        if (request.lead_in > 0) {
            scenarios_[thread]->run(request.lead_in);
        }
        if (matrix_ && thread == 0) {
            load->take_mean_step();
        }
        seconds[thread] = scenarios_[thread]->run(request.rounds);
    });
    RankReply reply{.seconds = std::ranges::max(seconds)};
    if (matrix_) {
        // A loop that has ended no step has lost the whole time.
        const double step = load->take_mean_step();
        reply.lost_seconds = reply.seconds * (step == 0 ? 1 : std::max(1 - step_alone / step, 0.0));
    }
    if (load) {
        load->stop();
    }
    return reply;
}

// Returns once it runs, so that no round is timed without it.
std::jthread Worker::start_progress_thread(const Link& link) const
{
    const auto running = std::make_shared<std::latch>(1);
    std::jthread thread([this, &link, running](const std::stop_token& stop) {
        run_or_give_up(socket_, [this] { device_.make_current(); });
        running->count_down();
        while (!stop.stop_requested()) {
            link.progress();
        }
    });
    running->wait();
    return thread;
}

// No rank frees its buffers while another still has keys to them.
void Worker::release()
{
    in_each_thread([this](uint32_t thread) {
        scenarios_[thread]->drop_keys();
        links_[thread].barrier(workload_.ranks);
        scenarios_[thread].reset();
    });
    kernels_.reset();
    matrix_.reset();
}

void Worker::in_each_thread(const std::function<void(uint32_t)>& step)
{
    const auto body = [&](uint32_t thread) {
        run_or_give_up(socket_, [&] {
            device_.make_current();
            step(thread);
        });
    };
    std::vector<std::jthread> threads;
    for (uint32_t thread = 1; thread < workload_.threads; ++thread) {
        threads.emplace_back(body, thread);
    }
    body(0);
}

} // namespace

void serve(const WorkerSocket& socket)
{
    const auto start = socket.receive<RankRequest>();
    if (!start) {
        throw std::runtime_error("--worker is for the benchmark's own use");
    }
    // Registered before the handlers of CUDA and UCX, so it runs after them.
    static std::optional<Clock::time_point> exit_began;
    need(std::atexit([] {
             if (exit_began) {
                 WorkerSocket(STDIN_FILENO)
                     .send<RankReply>({{.seconds = seconds_since(*exit_began)}});
             }
         }) == 0,
         "atexit");
    std::optional<Worker> worker;
    run_or_give_up(socket, [&] {
        socket.send(worker.emplace(socket, start->header).greeting());
        while (const auto request = socket.receive<RankRequest>()) {
            if (request->header.command == Command::exit) {
                exit_began = Clock::now();
                worker->close_ucx();
                std::exit(0);
            }
            socket.send(worker->carry_out(*request));
        }
    });
}

} // namespace ipcx::bench
