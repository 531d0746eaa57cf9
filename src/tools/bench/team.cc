#include "tools/bench/team.h"

#include <algorithm>
#include <poll.h>
#include <utility>

namespace ipcx::bench {

using namespace std::chrono_literals;

constexpr auto time_to_exit = 10s;

Team::Team(Contender contender, Features features, TeamSettings settings)
    : contender_(std::move(contender)), features_(features), settings_(std::move(settings))
{
}

bool Team::is_for(const Contender& contender, Features features) const
{
    return contender == contender_ && features == features_;
}

void Team::launch(uint32_t ranks)
{
    if (launch_failure_) {
        std::rethrow_exception(launch_failure_);
    }
    for (auto rank = static_cast<uint32_t>(processes_.size()); rank < ranks; ++rank) {
        Contender contender = contender_;
        uint32_t device = settings_.devices[rank % settings_.devices.size()];
        if (settings_.hide_other_gpus) {
            contender.settings.push_back(setting_to_see_only(std::exchange(device, 0)));
        }
        const RankRequest request = {
            .command = Command::start, .features = features_, .rank = rank, .device = device};
        processes_.emplace_back(contender).socket().send<RankRequest>({request});
    }
}

void Team::await_launch()
{
    const auto launched = static_cast<uint32_t>(processes_.size());
    try {
        const auto replies = collect(started_, launched);
        if (started_ == 0 && !replies.empty()) {
            device_description_ = replies.front().text;
            simulated_ = replies.front().header.simulated;
        }
    } catch (const std::exception&) {
        // That more ranks do not fit says nothing against fewer.
        launch_failure_ = launched <= 2 ? std::current_exception() : nullptr;
        throw;
    }
    started_ = launched;
}

void Team::open(uint32_t rank, uint32_t thread)
{
    addresses_.resize(processes_.size());
    while (addresses_[rank].size() <= thread) {
        addresses_[rank].push_back(ask(rank, {{.command = Command::open}}).text);
    }
}

void Team::connect(uint32_t ranks, uint32_t threads)
{
    for (uint32_t rank = 0; rank < ranks; ++rank) {
        open(rank, threads - 1);
    }
    for (uint32_t thread = 0; thread < threads; ++thread) {
        for (uint32_t rank = 0; rank < ranks; ++rank) {
            for (uint32_t peer = 0; peer < ranks; ++peer) {
                if (peer != rank && endpoints_.emplace(rank, peer, thread).second) {
                    ask(rank, {{.command = Command::connect, .rank = peer, .thread = thread},
                               addresses_[peer][thread]});
                }
            }
        }
    }
}

Footprint Team::footprint(uint32_t rank)
{
    return ask(rank, {{.command = Command::footprint}}).header.footprint;
}

void Team::prepare(const Workload& workload)
{
    connect(workload.ranks, workload.threads);
    working_ = workload.ranks;
    for (const auto& reply :
         ask_all({.command = Command::prepare, .seed = ++seed_, .workload = workload})) {
        check_transports(contender_, reply.text, reply.header.plugin_loaded);
    }
}

Team::Times Team::run(uint64_t lead_in, uint64_t rounds)
{
    Times times;
    for (const auto& reply :
         ask_all({.command = Command::run, .lead_in = lead_in, .rounds = rounds})) {
        times.seconds = std::max(times.seconds, reply.header.seconds);
        times.lost_seconds += reply.header.lost_seconds;
    }
    return times;
}

void Team::release()
{
    ask_all({.command = Command::release});
    working_ = 0;
}

void Team::retire()
{
    dismiss();
    await_exit(Clock::now() + time_to_exit);
    reset();
}

void Team::reset()
{
    processes_.clear();
    addresses_.clear();
    endpoints_.clear();
    started_ = 0;
    working_ = 0;
}

void Team::dismiss() const
{
    for (const Process& process : processes_) {
        process.socket().hang_up();
    }
}

void Team::await_exit(Clock::time_point deadline)
{
    for (Process& process : processes_) {
        process.wait_until(deadline);
    }
}

Message<RankReply> Team::ask(uint32_t rank, const Message<RankRequest>& request)
{
    processes_[rank].socket().send(request);
    return collect(rank, rank + 1).front();
}

std::vector<Message<RankReply>> Team::ask_all(const RankRequest& request)
{
    for (uint32_t rank = 0; rank < working_; ++rank) {
        processes_[rank].socket().send<RankRequest>({request});
    }
    return collect(0, working_);
}

// Watches all ranks at once: when one fails, the others wait for it for ever.
std::vector<Message<RankReply>> Team::collect(uint32_t first_rank, uint32_t end_rank)
{
    std::vector<pollfd> sockets;
    for (uint32_t rank = first_rank; rank < end_rank; ++rank) {
        sockets.push_back({processes_[rank].socket().descriptor(), POLLIN, 0});
    }
    std::vector<Message<RankReply>> replies(sockets.size());
    auto deadline = Clock::now() + settings_.timeout;
    for (size_t pending = sockets.size(); pending > 0;) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
        if (left <= 0ms) {
            throw std::runtime_error("no answer within " +
                                     std::to_string(settings_.timeout.count()) + " s");
        }
        if (poll(sockets.data(), sockets.size(), static_cast<int>(left.count())) <= 0) {
            continue;
        }
        for (uint32_t index = 0; index < sockets.size(); ++index) {
            if (sockets[index].revents != 0) {
                replies[index] = take_reply(first_rank + index);
                sockets[index].fd = -1;
                --pending;
                // The driver starts processes one after another, however many there are.
                deadline = Clock::now() + settings_.timeout;
            }
        }
    }
    return replies;
}

Message<RankReply> Team::take_reply(uint32_t rank)
{
    Process& process = processes_[rank];
    const std::string who = "rank " + std::to_string(rank);
    auto reply = process.socket().receive<RankReply>();
    if (!reply) {
        throw std::runtime_error(who + " " +
                                 process.wait_until(Clock::now() + 2s).value_or("hung up"));
    }
    if (reply->header.outcome == RankReply::Outcome::unsupported) {
        throw Unsupported(reply->text);
    }
    if (reply->header.outcome == RankReply::Outcome::failed) {
        throw std::runtime_error(who + ": " + reply->text);
    }
    return std::move(*reply);
}

Teams::~Teams()
{
    for (const Team& team : teams_) {
        team.dismiss();
    }
    const auto deadline = Clock::now() + time_to_exit;
    for (Team& team : teams_) {
        team.await_exit(deadline);
    }
}

Team& Teams::find(const Contender& contender, Features features)
{
    for (Team& team : teams_) {
        if (team.is_for(contender, features)) {
            return team;
        }
    }
    return teams_.emplace_back(contender, features, settings_);
}

} // namespace ipcx::bench
