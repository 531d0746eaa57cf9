#include "exporter/vmm_ranges.h"

#include "util/log.h"

namespace ipcx::exporter {
namespace {

using cuda::Allocator;

constexpr uint64_t granularity = uint64_t{2} << 20; // Every chunk begins at a multiple of this.

// One answer looks at no more of a range without chunks, which takes under a millisecond.
constexpr uint64_t longest_gap = 16384 * granularity;

// The first run of chunks without a gap that can either all be exported or none. If there is no
// such run near the start of `rest`, the result is empty and begins where the search has stopped.
Span first_run_in(Span rest)
{
    const uint64_t limit = rest.start + std::min(rest.length, longest_gap);
    uint64_t start = rest.start;
    while (start < limit && cuda::buffer_id_at(start) == 0) {
        start = std::min((start / granularity + 1) * granularity, rest.end());
    }
    const cuda::Allocation first = cuda::allocation_at(start);
    uint64_t end = start;
    for (uint32_t count = 0; end < rest.end() && count < max_chunks; ++count) {
        const cuda::Allocation chunk = cuda::allocation_at(end);
        if (chunk.allocator == Allocator::none || chunk.handle_type != first.handle_type) {
            break;
        }
        end = std::min(chunk.span.end(), rest.end());
    }
    return {start, end - start};
}

} // namespace

bool is_vmm_range(Span span) noexcept
{
    try {
        const cuda::Allocation first = cuda::allocation_at(span.start);
        if (first.allocator == Allocator::none) {
            return span.length != 0 && !span.wraps() && !cuda::is_readable_by_cpu(span);
        }
        return first.allocator == Allocator::vmm && !cuda::is_graph_memory(first);
    } catch (...) {
        return false;
    }
}

void VmmRanges::add(uint64_t id, Span span)
{
    const Lock lock(mutex_);
    ranges_.try_emplace(id, std::make_shared<const Span>(span));
}

std::optional<Span> VmmRanges::remove(uint64_t id) noexcept
{
    const Lock lock(mutex_);
    const auto entry = ranges_.extract(id);
    return entry ? std::optional(*entry.mapped()) : std::nullopt;
}

std::weak_ptr<const Span> VmmRanges::find(uint64_t id) noexcept
{
    const Lock lock(mutex_);
    const auto range = ranges_.find(id);
    return range != ranges_.end() ? range->second : nullptr;
}

void VmmRanges::after_unmap(Span span) noexcept
{
    const Lock lock(mutex_);
    for (const auto& [id, range] : ranges_) {
        if (shared_ && range->overlaps(span)) {
            ++shared_->generations->of(id);
        }
    }
}

PackedRkey VmmRanges::make_key(Memh& memh, Span buffer, uint64_t id) noexcept
{
    std::optional<uint64_t> generation;
    try {
        generation = shared().generations->of(id);
    } catch (...) {
        IPCX_LOG(debug, "packing a key without its chunks: %s", current_error().what());
    }
    PackedRkey key = memh.make_key(buffer);
    key.is_standing = 1;
    if (key.handle_type == HandleType::vmm && generation) {
        key.set_vmm({key.vmm().reservation, id, *generation});
        return key;
    }
    if (key.reason != FallbackReason::vmm_not_exportable) {
        key.reason = FallbackReason::chunks_not_listed;
    }
    key.handle_type = HandleType::unshareable;
    key.handle = {};
    key.memh_id = id;
    // A newest id of zero would mean host memory.
    key.token = {.span = buffer, .newest = std::max<uint64_t>(key.token.newest, 1)};
    return key;
}

channel::Message VmmRanges::serve(const channel::Message& request)
{
    const uint64_t id = request.header.value;
    const Span range = require(id);
    const Descriptor& generations = shared().descriptor;
    if (request.header.type == channel::Type::share_generations) {
        channel::Message reply;
        if (!reply.descriptors.emplace_back(generations.duplicate())) {
            throw system_error(Status::no_memory, "fcntl");
        }
        return reply;
    }
    if (request.chunks.size() != 1 || !range.contains(request.chunks.front().span)) {
        throw Error(Status::bad_range, "the range lies outside the key");
    }
    return describe_run(id, request.chunks.front().span);
}

channel::Message VmmRanges::describe_run(uint64_t id, Span rest)
{
    const Span run = first_run_in(rest);
    channel::Message reply;
    reply.header.value = run.end();
    if (run.length != 0) {
        Memh memh(credentials_, run);
        const PackedRkey key = make_key(memh, run, id);
        reply.key.resize(packed_key_size);
        write_key(key, reply.key.data());
    }
    require(id); // Otherwise the chunks may have been mapped after ucp_mem_unmap.
    return reply;
}

const VmmRanges::Shared& VmmRanges::shared()
{
    if (!sees_unmaps_) {
        throw Error(Status::driver_error, "UCX's memory hooks do not report every cuMemUnmap");
    }
    const Lock lock(mutex_);
    return shared_ ? *shared_ : shared_.emplace();
}

Span VmmRanges::require(uint64_t id)
{
    const Lock lock(mutex_);
    const auto range = ranges_.find(id);
    if (range == ranges_.end()) {
        throw Error(Status::freed, "the key's registration has ended");
    }
    return *range->second;
}

} // namespace ipcx::exporter
