#include "copy/copy_ends.h"

#include "cuda/allocation.h"

namespace ipcx::copy {
namespace {

CopyEnds by_proxy(const LocalRange& local, const importer::UnpackedRkey& rkey)
{
    return {.context = {}, .one = local, .checked = rkey.bounds(), .is_alias = local.is_alias};
}

CopyEnds with_mapped(const LocalRange& local, const importer::UnpackedRkey& rkey)
{
    const cuda::Context context = local.context ? *local.context : rkey.context();
    // The key may have been mapped for another of this process's GPUs.
    if (!rkey.region().can_be_reached_from(context.device)) {
        return by_proxy(local, rkey);
    }
    const importer::DeviceMapping& mapping = rkey.region().mapping_for(context);
    return {context,
            local,
            {!mapping.context || mapping.context->id == context.id,
             rkey.owning_device() == context.device, rkey.gpu_number()},
            mapping.address - rkey.region().span().start,
            rkey.bounds(),
            local.span.start,
            local.is_alias};
}

// A GPU reaches another's VMM or pool memory only if the program has granted that.
bool lets_in(const LocalRange& range, Span part, int device)
{
    const cuda::CaptureGuard capture;
    for (uint64_t at = part.start; range.needs_grant && at < part.end();) {
        const cuda::Allocation there = cuda::allocation_at(at);
        if (there.allocator == cuda::Allocator::none || !cuda::device_can_write(there, device)) {
            return false;
        }
        at = there.span.end();
    }
    return true;
}

CopyEnds with_own(const LocalRange& local, const LocalRange& remote, Span granted)
{
    const bool is_remote_on_host = !remote.context;
    const LocalRange& one = is_remote_on_host ? remote : local;
    const LocalRange& other = is_remote_on_host ? local : remote;
    CopyEnds ends{.context = one.context ? one.context : other.context,
                  .one = one,
                  .checked = granted.contains(remote.span) ? remote.span : granted,
                  .allocations = local.span.start + mix(remote.span.start),
                  .is_alias = local.is_alias || remote.is_alias};
    if (!other.context) {
        ends.context = importer::context_for_import(cuda::no_device, cuda::no_device);
        return ends;
    }
    ends.other = {other.kernel_can_use && other.context->id == ends.context->id, !other.is_on_host,
                  static_cast<unsigned>(other.context->device)};
    return ends;
}

} // namespace

CopyEnds copy_ends_of(const LocalRange& local, uint64_t local_start,
                      const importer::UnpackedRkey& rkey, Span remote, LocalRanges& ranges)
{
    if (rkey.needs_proxy()) {
        return by_proxy(local, rkey);
    }
    if (!rkey.is_own()) {
        return with_mapped(local, rkey);
    }
    const Span granted = require_granted(rkey.own_allowance(), remote);
    const LocalRange& target = ranges.find(remote);
    CopyEnds ends = with_own(local, target, granted);
    if (local.context && target.context && local.context->device != target.context->device) {
        ends.other.is_on_same_gpu = false;
        if (local.needs_grant || target.needs_grant) {
            ends.checked = {}; // The next transfer may use chunks with other grants.
            ends.other.kernel_can_use = target.needs_grant;
        }
        if (!lets_in(target, remote, local.context->device) ||
            !lets_in(local, {local_start, remote.length}, target.context->device)) {
            ends.context.reset();
        }
    }
    return ends;
}

} // namespace ipcx::copy
