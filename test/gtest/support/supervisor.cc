#include "gtest/support/supervisor.h"

#include <poll.h>

#include <algorithm>
#include <csignal>

namespace ipcx::test {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto grace_period = std::chrono::seconds(2);
constexpr int poll_interval_ms = 2;

void answer(SupervisedRank& rank)
{
    try {
        if (rank.link.fd() >= 0) {
            rank.link.write_value('\0');
        }
    } catch (const LinkClosed&) {
        rank.link = {};
    }
}

void serve(std::span<SupervisedRank> ranks, SupervisedRank& asker)
{
    try {
        const auto request = asker.link.read_value<RankRequest>();
        if (request.kind == RankRequest::Kind::barrier) {
            asker.at_barrier = true;
        } else if (static_cast<size_t>(request.target) < ranks.size()) {
            ranks[request.target].process.signal(request.signal);
            answer(asker);
        } else {
            asker.link = {};
        }
    } catch (const LinkClosed&) {
        asker.link = {};
    }
}

void serve_requests(std::span<SupervisedRank> ranks)
{
    std::vector<pollfd> entries;
    for (const SupervisedRank& rank : ranks) {
        entries.push_back({rank.link.fd(), POLLIN, 0});
    }
    poll(entries.data(), entries.size(), poll_interval_ms);
    for (size_t i = 0; i < ranks.size(); ++i) {
        if (entries[i].revents != 0) {
            serve(ranks, ranks[i]);
        }
    }
}

void release_full_barrier(std::span<SupervisedRank> ranks)
{
    const auto awaited = [](const auto& rank) {
        return rank.process.running() && !rank.at_barrier;
    };
    if (std::ranges::any_of(ranks, awaited)) {
        return;
    }
    for (SupervisedRank& rank : ranks) {
        if (std::exchange(rank.at_barrier, false)) {
            answer(rank);
        }
    }
}

bool has_given_up(const SupervisedRank& rank)
{
    const auto ends_rank = [](const Finding& found) {
        return found.kind != Finding::Kind::failure;
    };
    return !rank.process.running() &&
           (!rank.ended_as_planned() || std::ranges::any_of(rank.log.findings(), ends_rank));
}

} // namespace

RankProcess::~RankProcess()
{
    signal(SIGKILL);
}

void RankProcess::await(int flags)
{
    if (!running()) {
        return;
    }
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(pid_, &status, flags)) == pid_ && !WIFSTOPPED(status)) {
        wait_status_ = status;
        pid_ = 0;
    }
}

void RankProcess::signal(int number)
{
    if (running() && kill(pid_, number) == 0 && number != SIGCONT) {
        await(number == SIGSTOP ? WUNTRACED : 0);
    }
}

bool SupervisedRank::ended_as_planned() const
{
    const int status = process.wait_status();
    return options.ending == Ending::killed ? WIFSIGNALED(status) : status == 0;
}

bool supervise(std::span<SupervisedRank> ranks, std::chrono::seconds time_limit)
{
    auto deadline = Clock::now() + time_limit;
    bool abandoned = false;
    const auto is_running = [](const SupervisedRank& rank) { return rank.process.running(); };
    while (std::ranges::any_of(ranks, is_running) && Clock::now() < deadline) {
        serve_requests(ranks);
        for (SupervisedRank& rank : ranks) {
            rank.process.poll();
        }
        if (!abandoned && std::ranges::any_of(ranks, has_given_up)) {
            abandoned = true;
            deadline = Clock::now() + grace_period;
            for (SupervisedRank& rank : ranks) {
                rank.link = {};
            }
        }
        release_full_barrier(ranks);
    }
    const bool in_time = abandoned || std::ranges::none_of(ranks, is_running);
    for (SupervisedRank& rank : ranks) {
        rank.cut_short = rank.process.running();
        rank.process.signal(SIGKILL);
    }
    return in_time;
}

} // namespace ipcx::test
