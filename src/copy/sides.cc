#include "copy/sides.h"

namespace ipcx::copy {
namespace {

Sides with_mapped(const LocalRange& local, const importer::UnpackedRkey& rkey)
{
    const cuda::Context context = local.context ? *local.context : rkey.context();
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

Sides with_own(const LocalRange& local, const LocalRange& remote, Span granted)
{
    const bool is_remote_on_host = !remote.context;
    const LocalRange& one = is_remote_on_host ? remote : local;
    const LocalRange& other = is_remote_on_host ? local : remote;
    Sides sides{.context = one.context ? one.context : other.context,
                .one = one,
                .checked = granted.contains(remote.span) ? remote.span : granted,
                .allocations = local.span.start + mix(remote.span.start),
                .is_alias = local.is_alias || remote.is_alias};
    if (!other.context) {
        sides.context = importer::context_for_import(cuda::no_device, cuda::no_device);
        return sides;
    }
    sides.other = {other.kernel_can_use && other.context->id == sides.context->id,
                   !other.is_on_host, static_cast<unsigned>(other.context->device)};
    // A GPU reaches another's VMM or pool memory only if the program has granted that.
    if (other.context->device != sides.context->device && (one.needs_grant || other.needs_grant)) {
        sides.context.reset();
    }
    return sides;
}

} // namespace

Sides sides_of(const LocalRange& local, const importer::UnpackedRkey& rkey, Span remote,
               LocalRanges& ranges)
{
    if (rkey.needs_proxy()) {
        return {.context = {}, .one = local, .checked = rkey.bounds(), .is_alias = local.is_alias};
    }
    if (!rkey.is_own()) {
        return with_mapped(local, rkey);
    }
    const Span granted = require_granted(rkey.own_allowance(), remote);
    return with_own(local, ranges.find(remote), granted);
}

} // namespace ipcx::copy
