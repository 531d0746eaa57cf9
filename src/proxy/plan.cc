#include "proxy/plan.h"

#include "copy/local_memory.h"
#include "copy/op.h"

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

} // namespace

void Plan::make(const Jobs& jobs, const Limits& limits)
{
    is_put = jobs.front()->rest().front().is_put;
    bytes = 0;
    parts.clear();
    requested.clear();
    jobs_of_parts.clear();
    Admission admission(limits);
    for (const auto& job : jobs) {
        if (!parts.empty() && !limits.slot_device && is_worth_a_slot(*job)) {
            return;
        }
        for (const ProxyCopy& copy : job->rest()) {
            const auto length =
                static_cast<uint32_t>(std::min(copy.local.length, limits.room - bytes));
            if (length == 0 || copy.is_put != is_put || parts.size() == max_copies ||
                (!admission.admits(copy, length) && !parts.empty())) {
                return;
            }
            // A flag must not land in two halves, and any short copy is better left whole.
            if (length != copy.local.length && copy.local.length <= most_bytes_by_host) {
                return;
            }
            const auto offset = static_cast<uint32_t>(bytes);
            parts.push_back({{copy.local.start, length}, offset});
            requested.push_back({copy.remote, copy.grant, offset, length});
            jobs_of_parts.push_back(job.get());
            bytes += (length + alignment - 1) / alignment * alignment;
        }
    }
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
