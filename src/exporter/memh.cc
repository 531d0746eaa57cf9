#include "exporter/memh.h"

#include "cuda/alias.h"
#include "cuda/device.h"
#include "cuda/legacy.h"
#include "cuda/pool.h"
#include "cuda/vmm.h"

#include <algorithm>
#include <cstring>

namespace ipcx::exporter {
namespace {

using cuda::Allocation;
using cuda::Allocator;
using cuda::ShareableType;

std::atomic<uint64_t> last_serial{0};

PackedRkey unshareable(FallbackReason reason, const char* detail = "")
{
    PackedRkey key;
    key.reason = reason;
    std::memcpy(key.handle.data(), detail, strnlen(detail, key.handle.size() - 1));
    return key;
}

cuda::Uuid uuid_of(const Allocation& allocation)
{
    // VMM chunks in host memory belong to no GPU.
    const bool on_gpu = !allocation.is_on_host && allocation.device >= 0 &&
                        allocation.device < std::ssize(cuda::devices());
    return on_gpu ? cuda::devices()[allocation.device].uuid : cuda::Uuid{};
}

void add_chunk(PackedRkey& key, const Allocation& allocation)
{
    if (key.chunk_count++ == 0) {
        key.token.span.start = allocation.span.start;
        key.gpu = uuid_of(allocation);
        key.set_vmm({allocation.reservation});
    } else if (key.gpu != uuid_of(allocation)) {
        key.gpu = {};
    }
    key.is_alias = cuda::is_alias(allocation) || key.is_alias != 0 ? 1 : 0;
    key.token.span.length += allocation.span.length;
    key.token.digest += digest_of({allocation.span, allocation.id});
    key.token.newest = std::max(key.token.newest, allocation.id);
}

// A fabric handle fits in the key, which then works without the control channel.
void add_fabric_handle(PackedRkey& key, Allocation& allocation)
{
    if (allocation.handle_type != ShareableType::fabric) {
        return;
    }
    try {
        key.fabric_handle = (allocation.allocator == Allocator::pool
                                 ? cuda::export_pool(allocation.pool, ShareableType::fabric)
                                 : cuda::export_chunk(allocation.span.start, ShareableType::fabric))
                                .fabric;
        key.has_fabric_handle = 1;
    } catch (const Error&) {
        if (!allocation.has_descriptor_type) {
            throw;
        }
        allocation.handle_type = ShareableType::descriptor;
    }
}

} // namespace

Memh::Memh(const Credentials& credentials, Span span, Use use)
    : credentials_(credentials), span_(span),
      id_(keyed_hash(credentials.secret, std::array{++last_serial})), use_(use)
{
}

PackedRkey Memh::make_key(Span buffer) noexcept
{
    PackedRkey key;
    try {
        key = describe(buffer);
    } catch (...) {
        key = unshareable(FallbackReason::export_failed, current_error().what());
    }
    try {
        if (key.handle_type == HandleType::unshareable) {
            add_token(key, buffer);
        }
    } catch (...) {
        key.token = {};
    }
    key.exporter = credentials_.identity;
    key.bounds = buffer;
    key.memh_id = id_;
    return key;
}

PackedRkey Memh::describe(Span buffer)
{
    const Allocation first = cuda::allocation_at(buffer.start);
    if (first.allocator == Allocator::managed) {
        return unshareable(FallbackReason::managed);
    }
    const bool is_host =
        first.allocator == Allocator::none || first.allocator == Allocator::pinned_host;
    if (buffer.wraps() || (is_host && !use_.is_for_host_lane)) {
        return unshareable(FallbackReason::not_one_allocation);
    }
    if (is_host) {
        return unshareable(FallbackReason::host_memory);
    }
    if (cuda::is_graph_memory(first)) {
        return unshareable(FallbackReason::graph_memory);
    }
    if (use_.is_for_host_lane) {
        return unshareable(FallbackReason::managed); // As UCX has classed it.
    }
    if (first.allocator != Allocator::legacy && first.handle_type == ShareableType::none) {
        return unshareable(first.allocator == Allocator::pool ? FallbackReason::pool_not_exportable
                                                              : FallbackReason::vmm_not_exportable);
    }
    return first.span.contains(buffer) ? describe_one(first) : describe_chunks(first, buffer);
}

void Memh::remember(const PackedRkey& key) noexcept
{
    if (key.handle_type != HandleType::unshareable && key.chunk_count == 1 &&
        key.is_standing == 0) {
        const Lock lock(lock_);
        remembered_ = key;
    }
}

bool Memh::repeat_key(Span buffer, bool is_for_a_message, void* packed) noexcept
{
    const Lock lock(lock_);
    if (!remembered_.has_token() || !remembered_.token.span.contains(buffer) ||
        cuda::buffer_id_at(buffer.start) != remembered_.token.newest) {
        return false;
    }
    remembered_.bounds = buffer;
    remembered_.is_for_a_message = is_for_a_message ? 1 : 0;
    write_key(remembered_, packed);
    return true;
}

// What cannot be exported can still be copied, if it is all of one sort.
void Memh::add_token(PackedRkey& key, Span buffer)
{
    // A graph frees its memory unseen, so a kernel might find it gone.
    if (key.reason == FallbackReason::not_one_allocation ||
        key.reason == FallbackReason::graph_memory) {
        return;
    }
    for (uint64_t at = buffer.start;
         key.reason != FallbackReason::host_memory && at < buffer.end();) {
        const Allocation part = cuda::allocation_at(at);
        if (part.allocator != Allocator::vmm && !part.span.contains(buffer)) {
            throw Error(Status::bad_range, "the buffer is not one allocation");
        }
        key.gpu = uuid_of(part);
        key.is_alias = cuda::is_alias(part) || key.is_alias != 0 ? 1 : 0;
        key.token.newest = std::max(key.token.newest, part.id);
        at = part.span.end();
    }
    key.token.span = buffer; // It needs no MAC, since its owner looks the registration up.
}

PackedRkey Memh::describe_chunks(const Allocation& first, Span buffer) const
{
    PackedRkey key;
    key.handle_type = HandleType::vmm;
    for (Allocation chunk = first;; chunk = cuda::allocation_at(chunk.span.end())) {
        if (chunk.allocator != Allocator::vmm) {
            return unshareable(FallbackReason::not_one_allocation);
        }
        if (chunk.handle_type == ShareableType::none) {
            return unshareable(FallbackReason::vmm_not_exportable);
        }
        add_chunk(key, chunk);
        if (chunk.span.end() >= buffer.end()) {
            break;
        }
        if (key.chunk_count == max_chunks) {
            return unshareable(FallbackReason::too_many_chunks);
        }
    }
    key.token.mac = mac_for(key.token, credentials_.secret);
    return key;
}

PackedRkey Memh::describe_one(const Allocation& allocation) const
{
    const cuda::CaptureGuard capture;
    PackedRkey key;
    add_chunk(key, allocation);
    key.token.mac = mac_for(key.token, credentials_.secret);
    if (allocation.allocator == Allocator::legacy) {
        key.handle_type = HandleType::legacy;
        key.handle = cuda::export_legacy(allocation);
        return key;
    }
    Allocation exportable = allocation;
    add_fabric_handle(key, exportable);
    key.handle_type = allocation.allocator == Allocator::pool ? HandleType::pool : HandleType::vmm;
    if (key.handle_type == HandleType::pool) {
        key.pool = reinterpret_cast<uintptr_t>(allocation.pool);
        key.handle = cuda::export_pool_pointer(exportable);
    }
    return key;
}

} // namespace ipcx::exporter
