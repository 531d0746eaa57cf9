#include "proxy/requester.h"

namespace ipcx::proxy {
namespace {

using namespace std::chrono_literals;
using copy::ProxyJob;

constexpr Duration pause_between_link_tries = 10ms;
constexpr Duration pause_after_refused_slot = 1s;

void end_job(ProxyJob& job, const std::optional<Error>& failure)
{
    if (!job.has_ended.load(std::memory_order_relaxed)) {
        job.failure = failure;
        job.earlier.reset();
        job.has_ended.store(true, std::memory_order_release);
    }
}

Error cancellation()
{
    return {Status::canceled, "it was cancelled"};
}

Error explain_refusal(Status status)
{
    if (status == Status::freed) {
        return {status, "the key's owner has freed the memory or withdrawn the key"};
    }
    const bool is_known = status != Status::ok && status <= Status::peer_gone;
    return {is_known ? status : Status::driver_error,
            "the key's owner cannot make the copy, and says why with UCX_LOG_LEVEL=diag"};
}

} // namespace

Requester::Requester(const ProxyDependencies& dependencies, Slots& slots,
                     const channel::Identity& owner)
    : dependencies_(dependencies), slots_(slots), owner_(owner), by_host_(dependencies.contexts),
      by_slot_(dependencies)
{
}

// The owner has gone, and its GPU may still be working on a request whose jobs were cancelled.
Requester::~Requester()
{
    if (lease_) {
        lease_->spoil();
    }
}

void Requester::submit(std::shared_ptr<ProxyJob> job)
{
    const Lock lock(mutex_);
    jobs_.push_back(std::move(job));
}

void Requester::advance(Time now) noexcept
{
    if (!mutex_.try_lock()) {
        return;
    }
    const Lock lock(mutex_, std::adopt_lock);
    for (bool goes_on = true; goes_on;) {
        try {
            goes_on = step(now);
        } catch (...) {
            // A copy of this process's own has failed. Without a plan, the first job is to blame.
            const Error error = current_error();
            for (ProxyJob* const job : plan_.jobs_of_parts) {
                end_job(*job, error);
            }
            if (plan_.jobs_of_parts.empty()) {
                end_job(*jobs_.front(), error);
            }
            lease_.reset();
            phase_ = Phase::idle;
        }
    }
}

void Requester::cancel(ProxyJob& job) noexcept
{
    const Lock lock(mutex_);
    job.is_cancelled = true;
    if (phase_ == Phase::idle || !plan_.has(job)) {
        end_job(job, cancellation());
        jobs_.remove_if([&](const auto& each) { return each.get() == &job; });
    } else if (phase_ == Phase::asked || job.has_ended) {
        link_->cancel();
        end_job(job, cancellation());
    } else {
        was_slot_copy_cancelled_ = true;
        by_slot_.cancel(); // The other jobs' copies are planned again.
    }
}

void Requester::advance_if_unwanted(Time now) noexcept
{
    if (!mutex_.try_lock()) {
        return;
    }
    const Lock lock(mutex_, std::adopt_lock);
    if (phase_ == Phase::asked &&
        std::ranges::all_of(jobs_, [](const auto& job) { return job->has_ended.load(); })) {
        take_answer(now); // It has nothing to copy, and so cannot throw.
    }
}

bool Requester::step(Time now)
{
    if (phase_ == Phase::idle) {
        return begin(now);
    }
    if (phase_ == Phase::asked) {
        return take_answer(now);
    }
    const std::optional<Status> status = by_slot_.poll();
    if (!status) {
        return false;
    }
    if (status != Status::ok) {
        throw Error(*status, "a copy through a staging slot has failed");
    }
    if (was_slot_copy_cancelled_) {
        answer_ = {0, Status::canceled};
        conclude();
    } else if (phase_ == Phase::unstaging) {
        conclude();
    } else {
        post(plan_);
        await_answer();
    }
    return true;
}

bool Requester::begin(Time now)
{
    plan_.jobs_of_parts.clear();
    drop_ended_jobs();
    if (jobs_.empty() || now < next_link_try_) {
        return false;
    }
    if (!link_) {
        try {
            link_.emplace(dependencies_.channel, owner_,
                          jobs_.front()->rest().front().grant.registration);
        } catch (...) {
            lose_link(now);
            return true;
        }
    }
    plan(now);
    if (plan_.is_put && lease_) {
        phase_ = start_by_slot(Way::into_staging, plan_.parts, now) ? Phase::staging : Phase::idle;
        return true;
    }
    if (plan_.is_put) {
        by_host_.copy(Way::into_staging, plan_.parts, link_->mailbox().staging);
    }
    post(plan_);
    await_answer();
    return true;
}

void Requester::drop_ended_jobs() noexcept
{
    jobs_.remove_if([](const std::shared_ptr<ProxyJob>& job) {
        if (job->is_cancelled) {
            end_job(*job, cancellation());
        } else if (job->earlier && job->earlier->has_ended && job->earlier->failure) {
            end_job(*job, job->earlier->failure);
        }
        return job->has_ended.load();
    });
}

void Requester::plan(Time now)
{
    // A process asks itself only where one of its GPUs cannot reach another's memory.
    const bool is_within_process = owner_ == dependencies_.channel.self();
    if (!is_within_process && now >= next_slot_try_ && is_worth_a_slot(*jobs_.front())) {
        const SomeContext some(dependencies_.contexts);
        std::optional<cuda::Context> context =
            copy::inspect_local(jobs_.front()->rest().front().local).context;
        context = context ? context : cuda::Context::any();
        if (context) {
            plan_.make(jobs_, {Slots::max_length, context->device});
            if (const Slot* const slot =
                    lease_.emplace(slots_, context->device, plan_.bytes).get()) {
                if (slot->length() < plan_.bytes) {
                    plan_.make(jobs_, {slot->length(), context->device});
                }
                return;
            }
            lease_.reset();
            next_slot_try_ = now + pause_after_refused_slot;
        }
    }
    plan_.make(jobs_, {.is_within_process = is_within_process});
}

// Returns false if the copies have to be planned again, with host staging.
bool Requester::start_by_slot(Way way, std::span<const Staged> parts, Time now)
{
    was_slot_copy_cancelled_ = false;
    try {
        by_slot_.start(way, parts, lease_->get()->own_key());
        return true;
    } catch (const Error& error) {
        IPCX_LOG(diag, "staging in host memory instead of a slot: %s", error.what());
        next_slot_try_ = now + pause_after_refused_slot;
        lease_.reset();
        return false;
    }
}

void Requester::post(const Plan& plan)
{
    MailboxLayout& mailbox = link_->mailbox();
    mailbox.header = {static_cast<uint32_t>(plan.requested.size()), plan.is_put,
                      lease_.has_value()};
    std::ranges::copy(plan.requested, mailbox.copies.begin());
    if (lease_) {
        write_key(lease_->get()->key(), mailbox.slot_key.data());
    }
    link_->ask(Clock::now());
}

void Requester::await_answer() noexcept
{
    phase_ = Phase::asked;
    try {
        // A job's next request is prepared early only while no slot can be had, because the rest of
        // the job would be faster through a slot.
        has_sequel_ = !lease_ && Clock::now() < next_slot_try_ &&
                      !plan_.jobs_of_parts.front()->has_ended && sequel_.make_sequel(plan_);
        if (has_sequel_ && sequel_.is_put) {
            by_host_.copy(Way::into_staging, sequel_.parts, link_->mailbox().staging);
        }
    } catch (...) {
        has_sequel_ = false; // Those copies are planned again, and fail then if they have to.
    }
}

void Requester::go_on_with_sequel() noexcept
{
    post(sequel_);
    try {
        by_host_.copy(Way::out_of_staging, wanted_, link_->mailbox().staging);
        conclude();
    } catch (...) {
        end_job(*plan_.jobs_of_parts.front(), current_error());
    }
    std::swap(plan_, sequel_);
    await_answer();
}

bool Requester::take_answer(Time now)
{
    try {
        const std::optional<Answer> answer = link_->poll(now);
        if (!answer) {
            return false;
        }
        answer_ = *answer;
    } catch (...) {
        lose_link(now);
        return true;
    }
    lacks_link_since_.reset();
    if (answer_.refuses_slot != 0 && lease_) {
        next_slot_try_ = now + pause_after_refused_slot;
        answer_ = {0, Status::canceled};
    }
    answer_.copies_made = std::min<uint32_t>(answer_.copies_made, plan_.parts.size());

    wanted_.clear();
    for (size_t i = 0; i < answer_.copies_made && !plan_.is_put; ++i) {
        if (!plan_.jobs_of_parts[i]->has_ended) {
            wanted_.push_back(plan_.parts[i]);
        }
    }
    if (lease_ && !wanted_.empty()) {
        phase_ = start_by_slot(Way::out_of_staging, wanted_, now) ? Phase::unstaging : Phase::idle;
        return true;
    }
    if (has_sequel_ && answer_.copies_made == plan_.parts.size() &&
        !plan_.jobs_of_parts.front()->has_ended) {
        go_on_with_sequel();
        return false; // Going on would keep the caller of `advance` until the whole job has ended.
    }
    by_host_.copy(Way::out_of_staging, wanted_, link_->mailbox().staging);
    conclude();
    return true;
}

// Takes what the request has done off its jobs. The rest is planned again.
void Requester::conclude() noexcept
{
    for (size_t i = 0; i < answer_.copies_made; ++i) {
        ProxyJob& job = *plan_.jobs_of_parts[i];
        job.drop_front(plan_.parts[i].own.length);
        if (job.rest().empty()) {
            end_job(job, std::nullopt);
        }
    }
    if (answer_.copies_made != plan_.parts.size() && answer_.status != Status::canceled) {
        const size_t end = answer_.fails_all != 0 ? plan_.parts.size() : answer_.copies_made + 1;
        for (size_t i = answer_.copies_made; i < end; ++i) {
            end_job(*plan_.jobs_of_parts[i], explain_refusal(answer_.status));
        }
    }
    lease_.reset();
    phase_ = Phase::idle;
}

// For the exception that is being handled. All jobs fail, unless a descriptor may soon be free.
void Requester::lose_link(Time now) noexcept
{
    const Error error = current_error();
    if (lease_) {
        lease_->spoil();
    }
    lease_.reset();
    link_.reset();
    phase_ = Phase::idle;
    if (error.status() == Status::no_memory) {
        lacks_link_since_ = lacks_link_since_.value_or(now);
        if (now - *lacks_link_since_ < dependencies_.channel.timeout()) {
            next_link_try_ = now + pause_between_link_tries;
            return;
        }
    }
    lacks_link_since_.reset();
    for (const auto& job : jobs_) {
        end_job(*job, error);
    }
}

} // namespace ipcx::proxy
