#include "memory/registration.h"

#include "cuda/alias.h"
#include "cuda/device.h"
#include "cuda/legacy.h"
#include "cuda/pool.h"
#include "cuda/vmm.h"

#include <algorithm>
#include <cstring>

namespace ipcx::memory {
namespace {

using cuda::Allocation;
using cuda::Allocator;
using cuda::HandleType;

std::atomic<uint64_t> last_serial{0};

Key unshareable(Cause cause, const char* detail = "")
{
    Key key;
    key.cause = cause;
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

void add_item(Key& key, const Allocation& allocation)
{
    if (key.item_count++ == 0) {
        key.grant.span.start = allocation.span.start;
        key.gpu = uuid_of(allocation);
        set_reservation(key, allocation.reservation);
    } else if (key.gpu != uuid_of(allocation)) {
        key.gpu = {};
    }
    key.is_alias = cuda::is_alias(allocation) || key.is_alias != 0 ? 1 : 0;
    key.grant.span.length += allocation.span.length;
    key.grant.digest += digest_of({allocation.span, allocation.id});
    key.grant.newest = std::max(key.grant.newest, allocation.id);
}

// A fabric handle fits in the key, which then works without the control channel.
void add_fabric_handle(Key& key, Allocation& allocation)
{
    if (allocation.handle_type != HandleType::fabric) {
        return;
    }
    try {
        key.fabric_handle = (allocation.allocator == Allocator::pool
                                 ? cuda::export_pool(allocation.pool, HandleType::fabric)
                                 : cuda::export_chunk(allocation.span.start, HandleType::fabric))
                                .fabric;
        key.has_fabric_handle = 1;
    } catch (const Error&) {
        if (!allocation.has_descriptor_type) {
            throw;
        }
        allocation.handle_type = HandleType::descriptor;
    }
}

} // namespace

Registration::Registration(const Credentials& credentials, Span span)
    : credentials_(credentials), span_(span), serial_(++last_serial)
{
}

Key Registration::make_key(Span buffer) noexcept
{
    Key key;
    try {
        key = describe(buffer);
    } catch (...) {
        key = unshareable(Cause::export_failed, current_error().what());
    }
    key.owner = credentials_.identity;
    key.bounds = buffer;
    key.registration = serial_;
    return key;
}

Key Registration::describe(Span buffer)
{
    const Allocation first = cuda::allocation_at(buffer.start);
    if (first.allocator == Allocator::managed) {
        return unshareable(Cause::managed);
    }
    if (first.allocator == Allocator::none || first.allocator == Allocator::pinned_host ||
        buffer.wraps()) {
        return unshareable(Cause::not_one_allocation);
    }
    if (cuda::is_graph_memory(first)) {
        return unshareable(Cause::graph_memory);
    }
    if (first.allocator != Allocator::legacy && first.handle_type == HandleType::none) {
        return unshareable(first.allocator == Allocator::pool ? Cause::pool_not_exportable
                                                              : Cause::vmm_not_exportable);
    }
    if (!first.span.contains(buffer)) {
        return describe_chunks(first, buffer);
    }

    std::unique_lock lock(mutex_);
    if (last_.grant.newest == first.id && last_.grant.span == first.span) {
        return last_;
    }
    lock.unlock();
    const Key key = describe_one(first);
    lock.lock();
    return last_ = key;
}

Key Registration::describe_chunks(const Allocation& first, Span buffer) const
{
    Key key;
    key.kind = Kind::vmm;
    for (Allocation chunk = first;; chunk = cuda::allocation_at(chunk.span.end())) {
        if (chunk.allocator != Allocator::vmm) {
            return unshareable(Cause::not_one_allocation);
        }
        if (chunk.handle_type == HandleType::none) {
            return unshareable(Cause::vmm_not_exportable);
        }
        add_item(key, chunk);
        if (chunk.span.end() >= buffer.end()) {
            break;
        }
        if (key.item_count == max_chunks) {
            return unshareable(Cause::too_many_chunks);
        }
    }
    key.grant.secret = secret_for(key.grant, credentials_.secret);
    return key;
}

Key Registration::describe_one(const Allocation& allocation) const
{
    const cuda::CaptureGuard capture;
    Key key;
    add_item(key, allocation);
    key.grant.secret = secret_for(key.grant, credentials_.secret);
    if (allocation.allocator == Allocator::legacy) {
        key.kind = Kind::legacy;
        key.handle = cuda::export_legacy(allocation);
        return key;
    }
    Allocation exportable = allocation;
    add_fabric_handle(key, exportable);
    key.kind = allocation.allocator == Allocator::pool ? Kind::pool : Kind::vmm;
    if (key.kind == Kind::pool) {
        key.pool = reinterpret_cast<uintptr_t>(allocation.pool);
        key.handle = cuda::export_pool_pointer(exportable);
    }
    return key;
}

} // namespace ipcx::memory
