#include "copy/batch.h"

#include "copy/kernel/batch.h"

namespace ipcx::copy {

Batch gather(Ring<Op>& ops, uint64_t first, Hazards& hazards)
{
    Batch batch;
    batch.first = batch.end = first;
    batch.context = ops[first].context;
    batch.route = ops[first].route;
    hazards.clear();

    uint64_t end = std::min(ops.tail(), first + max_batch_ops);
    bool follows_fence = false; // Since the batch began.
    const Endpoint* last_endpoint = nullptr;
    for (; batch.end != end && batch.size.bytes < enough_batch_bytes; ++batch.end) {
        Op& op = ops[batch.end];
        if (op.context != batch.context || !batch.route.can_share_batch(op.route)) {
            break;
        }
        // A proxy serves one endpoint, and knows of no fences.
        if (op.route.path == Path::proxy && op.endpoint != nullptr && batch.size.copies != 0 &&
            (op.marks.follows_fence || op.endpoint != last_endpoint)) {
            break;
        }
        follows_fence = follows_fence || (op.marks.follows_fence && batch.size.copies != 0);
        batch.has_fence = batch.has_fence || op.marks.follows_fence;
        if (op.endpoint == nullptr) {
            continue;
        }
        const bool has_hazard = hazards.add(op.access());
        op.marks.is_serial =
            (has_hazard || op.is_flag() || op.marks.follows_fence) && batch.size.copies != 0;
        op.marks.may_read_early = !has_hazard && !follows_fence && op.marks.is_put;
        // Neither the looping kernel nor the driver's batch call makes serial copies.
        const bool crosses_link = op.route.path == Path::other_gpu || op.route.path == Path::pinned;
        if (crosses_link && (op.marks.is_serial || batch.has_serial) &&
            batch.size.bytes + op.length > kernel::longest_brief_batch) {
            break;
        }
        if (op.marks.is_serial) {
            // Serial ops travel as launch parameters.
            if (op.length > kernel::longest_serial_copy ||
                batch.end - first >= kernel::medium_capacity) {
                break;
            }
            end = std::min(end, first + kernel::medium_capacity);
        } else if (follows_fence) {
            break;
        }
        last_endpoint = op.endpoint;
        batch.links |= uint32_t{1} << op.route.link;
        batch.has_serial = batch.has_serial || op.marks.is_serial;
        batch.endpoints |= op.endpoint->bit;
        batch.endpoints_with_flags |= op.is_flag() ? op.endpoint->bit : 0;
        batch.size += {1, op.length};
    }
    batch.footprint = hazards.footprint();
    return batch;
}

bool must_follow(const Batch& batch, Hazards& hazards, const Batch& earlier, const Ring<Op>& ops)
{
    // A batch with a fence has followed all before it, so to follow it is to follow them.
    if (batch.has_fence || earlier.has_fence ||
        (batch.endpoints_with_flags & earlier.endpoints) != 0) {
        return true;
    }
    if (!batch.footprint.may_conflict(earlier.footprint)) {
        return false;
    }
    for (uint64_t index = earlier.first; index != earlier.end; ++index) {
        if (hazards.conflicts(ops[index].access())) {
            return true;
        }
    }
    return false;
}

} // namespace ipcx::copy
