#include "copy/transfer_checker.h"

#include "copy/copy_ends.h"

namespace ipcx::copy {

TransferChecker::Target TransferChecker::check_in_full(const Iov& part,
                                                       importer::UnpackedRkey& rkey)
{
    const uint32_t frees = free_count.load(std::memory_order_relaxed);
    const LocalRange local = local_ranges_.find(part.local);
    const CopyEnds ends = copy_ends_of(local, part.local.start, rkey,
                                       {part.remote, part.local.length}, local_ranges_);
    Target target{&rkey,        nullptr, ends.remote_to_mapped, ends.allocations, {Path::proxy, 0},
                  ends.is_alias};
    if (ends.context) {
        target.context = &context_for(*ends.context);
        target.route = choose_route(ends.one, ends.other, part.local.length,
                                    target.context->kernels() != nullptr, forced_);
    } else {
        const Lock lock(lock_);
        scheduler_.make_room();
    }
    if (part.local.length < least_bulk && ends.checked.contains(rkey.bounds())) {
        last_check_ = {rkey.serial(), local.span, frees, target};
    }
    return target;
}

WorkerContext& TransferChecker::context_for(const cuda::Context& context)
{
    if (WorkerContext* const known = scheduler_.find_context(context)) {
        return *known;
    }
    const Lock lock(lock_);
    last_check_.rkey_serial = 0;
    return scheduler_.add_context(context);
}

} // namespace ipcx::copy
