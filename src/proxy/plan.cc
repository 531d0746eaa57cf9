#include "proxy/plan.h"

#include "copy/local_memory.h"
#include "copy/op.h"

#include <utility>

namespace ipcx::proxy {
namespace {

using copy::ProxyCopy;

// A slot costs each process a launch, and on a shared GPU a time slice. The host costs each a
// driver call for each copy, and a memcpy.
constexpr uint64_t most_bytes_by_host = uint64_t{128} << 10;
constexpr size_t most_copies_by_host = 32;

constexpr uint64_t alignment = 16; // The kernel's widest access.

// Through the host, the owner lands such a copy by memcpy, so it waits for none of the owner's
// driver calls. A kernel of the owner's may be waiting for the flag while such a call waits for
// that kernel.
bool is_flag_into_host_memory(const ProxyCopy& copy)
{
    return copy.is_put && copy.grant.is_for_host_memory() &&
           copy.local.length <= copy::longest_flag;
}

// Says of each copy in turn whether it may share a request with those before it.
class Admission {
public:
    explicit Admission(const Plan::Limits& limits) : limits_(limits) {}

    bool admits(const ProxyCopy& copy, uint32_t length)
    {
        if (limits_.slot_device) {
            if (!range_.span.contains(copy.local)) {
                range_ = copy::inspect_local(copy.local);
            }
            return !is_flag_into_host_memory(copy) &&
                   (!range_.context || range_.context->device == limits_.slot_device);
        }
        // Staging reads all of a request's bytes before it writes any.
        return !limits_.is_within_process ||
               !hazards_.add(copy.is_put ? copy::Access{copy.remote, copy.local.start, length}
                                         : copy::Access{copy.local.start, copy.remote, length});
    }

private:
    const Plan::Limits& limits_;
    copy::LocalRange range_;
    copy::Hazards hazards_;
};

void begin_anew(Plan& plan, bool is_put, uint64_t start)
{
    plan.is_put = is_put;
    plan.start = start;
    plan.bytes = 0;
    plan.parts.clear();
    plan.requested.clear();
    plan.jobs_of_parts.clear();
}

// Adds as much of the copy as fits. Returns false if that is nothing.
bool add(Plan& plan, copy::ProxyJob& job, const ProxyCopy& copy, uint64_t room,
         Admission& admission)
{
    const auto length = static_cast<uint32_t>(std::min(copy.local.length, room - plan.bytes));
    if (length == 0 || copy.is_put != plan.is_put || plan.parts.size() == max_copies ||
        (!admission.admits(copy, length) && !plan.parts.empty())) {
        return false;
    }
    // A flag must not land in two halves, and any short copy is better left whole.
    if (length != copy.local.length && copy.local.length <= most_bytes_by_host) {
        return false;
    }
    const auto offset = static_cast<uint32_t>(plan.start + plan.bytes);
    plan.parts.push_back({{copy.local.start, length}, offset});
    plan.requested.push_back({copy.remote, copy.grant, offset, length});
    plan.jobs_of_parts.push_back(&job);
    plan.bytes += (length + alignment - 1) / alignment * alignment;
    return true;
}

} // namespace

void Plan::make(const Jobs& jobs, const Limits& limits)
{
    begin_anew(*this, jobs.front()->rest().front().is_put, 0);
    Admission admission(limits);
    for (const auto& job : jobs) {
        if (!parts.empty() && !limits.slot_device && is_worth_a_slot(*job)) {
            return;
        }
        for (const ProxyCopy& copy : job->rest()) {
            if (!add(*this, *job, copy, limits.room, admission)) {
                return;
            }
        }
    }
}

bool Plan::make_sequel(const Plan& earlier)
{
    copy::ProxyJob& job = *earlier.jobs_of_parts.front();
    if (earlier.jobs_of_parts.back() != &job) {
        return false;
    }
    const Limits limits;
    begin_anew(*this, earlier.is_put, limits.room - earlier.start);
    Admission admission(limits);
    uint64_t done = earlier.parts.back().own.length;
    for (ProxyCopy copy : job.rest().subspan(earlier.parts.size() - 1)) {
        copy.drop_front(std::exchange(done, 0));
        if (copy.local.length != 0 && !add(*this, job, copy, limits.room, admission)) {
            break;
        }
    }
    return !parts.empty();
}

bool is_worth_a_slot(const copy::ProxyJob& job)
{
    uint64_t bytes = 0;
    size_t count = 0;
    for (const ProxyCopy& copy : job.rest()) {
        if (copy.is_put != job.rest().front().is_put || is_flag_into_host_memory(copy)) {
            break;
        }
        bytes += copy.local.length;
        if (++count > most_copies_by_host || bytes > most_bytes_by_host) {
            return true;
        }
    }
    return false;
}

} // namespace ipcx::proxy
