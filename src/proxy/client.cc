#include "proxy/client.h"

namespace ipcx::proxy {
namespace {

// The owner takes as long to map a chunk as staging takes for hundreds of MiB, so a cache of many
// small ones is staged.
constexpr uint64_t least_direct_chunk = uint64_t{32} << 20;

// So little goes through the host sooner than a slot is made and mapped.
constexpr uint64_t most_bytes_by_host = uint64_t{64} << 10;
constexpr size_t most_copies_by_host = 2;

constexpr uint64_t alignment = 16; // The kernel's widest access.

uint64_t padded(uint64_t length)
{
    return (length + alignment - 1) / alignment * alignment;
}

// The first copies that one request can stage, as far as their number and direction go.
std::span<Client::Copy> first_run(std::span<Client::Copy> copies)
{
    copies = copies.first(std::min(copies.size(), max_copies));
    return {copies.begin(), std::ranges::find(copies, !copies[0].is_put, &Client::Copy::is_put)};
}

uint64_t room_for(std::span<const Client::Copy> run)
{
    uint64_t bytes = 0;
    for (const Client::Copy& copy : run) {
        bytes += padded(copy.local.length);
    }
    return bytes;
}

bool is_little(std::span<const Client::Copy> run)
{
    return run.size() <= most_copies_by_host && room_for(run) <= most_bytes_by_host;
}

// Through the host buffer the owner lands these by memcpy, so they wait for none of its driver
// calls. A kernel of the owner's may be waiting for one of them while such a call waits for that
// kernel.
size_t count_short_puts_into_host_memory(std::span<Client::Copy> copies)
{
    const std::span<Client::Copy> run = first_run(copies);
    const uint64_t longest = is_little(run) ? most_bytes_by_host : copy::longest_flag;
    return std::ranges::find_if_not(run,
                                    [&](const Client::Copy& copy) {
                                        return copy.is_put && copy.grant.is_for_host_memory() &&
                                               copy.local.length <= longest;
                                    }) -
           run.begin();
}

// Staging reads all before it writes any, and within a process one copy may read what another
// writes.
size_t count_until_hazard(std::span<const Client::Copy> run)
{
    copy::Hazards hazards;
    return std::ranges::find_if(run,
                                [&](const Client::Copy& copy) {
                                    const auto length = static_cast<uint32_t>(copy.local.length);
                                    return hazards.add(
                                        copy.is_put
                                            ? copy::Access{copy.remote, copy.local.start, length}
                                            : copy::Access{copy.local.start, copy.remote, length});
                                }) -
           run.begin();
}

// No other GPU may reach a slot.
size_t count_within_reach(std::span<const Client::Copy> run, int device)
{
    copy::LocalRange range;
    return std::ranges::find_if(run,
                                [&](const Client::Copy& copy) {
                                    if (!range.span.contains(copy.local)) {
                                        range = copy::inspect_local(copy.local);
                                    }
                                    return range.context && range.context->device != device;
                                }) -
           run.begin();
}

// Returns false if the request has no room for another grant.
bool add_copy(Request& request, const Client::Copy& copy, uint8_t key, Span at_requester)
{
    const auto known = std::ranges::find(request.grants, copy.grant);
    const size_t grant = known - request.grants.begin();
    if (grant == max_buffers) {
        return false;
    }
    if (known == request.grants.end()) {
        request.grants.push_back(copy.grant);
    }
    request.copies.push_back({copy.remote, at_requester.start,
                              static_cast<uint32_t>(at_requester.length),
                              static_cast<uint8_t>(grant), key, copy.is_put});
    return true;
}

// Only the request's last copy can be a part of one.
void drop_done(std::span<Client::Copy>& copies, const Request& request)
{
    copies = copies.subspan(request.copies.size() - 1);
    Client::Copy& last = copies.front();
    const uint64_t done = request.copies.back().length;
    last.local = {last.local.start + done, last.local.length - done};
    last.remote += done;
    copies = copies.subspan(last.local.length == 0 ? 1 : 0);
}

} // namespace

Client::Client(const Process& process, const Threads& threads, Slots& slots,
               const copy::ProxyJob& first)
    : process_(process), slots_(slots),
      link_(process, threads, first.owner, first.copies.front().grant.token),
      copier_(process, threads), memh_(process.exporter.credentials(), {}),
      asks_itself_(first.owner == process.channel.self())
{
    refused_.set(static_cast<size_t>(HandleType::unshareable));
    // A process asks itself only where one of its GPUs cannot reach another's memory.
    if (asks_itself_) {
        refused_.set();
    }
}

void Client::carry_some(std::span<Copy>& copies, const std::atomic<bool>& is_cancelled)
{
    is_cancelled_ = &is_cancelled;
    require_wanted();
    const SomeContext context(process_);
    const size_t short_puts = count_short_puts_into_host_memory(copies);
    if (short_puts != 0 || (!carry_directly(copies) && !carry_by_slot(copies))) {
        const std::span<Copy> run = short_puts != 0 ? copies.first(short_puts) : first_run(copies);
        stage(copies, asks_itself_ ? count_until_hazard(run) : run.size(), link_.host_buffer(),
              nullptr);
    }
}

bool Client::carry_directly(std::span<Copy>& copies)
{
    Request request;
    for (const Copy& copy : copies.first(std::min(copies.size(), max_copies))) {
        const auto known = std::ranges::find_if(
            request.keys, [&](const PackedRkey& key) { return key.bounds.contains(copy.local); });
        const size_t index = known - request.keys.begin();
        if (known == request.keys.end()) {
            const std::optional<PackedRkey> key =
                index < max_buffers ? key_for(copy.local) : std::nullopt;
            if (!key) {
                break;
            }
            request.keys.push_back(*key);
        }
        if (!add_copy(request, copy, static_cast<uint8_t>(index), copy.local)) {
            break;
        }
    }
    if (request.copies.empty() || !ask(request)) {
        return false;
    }
    drop_done(copies, request);
    return true;
}

bool Client::carry_by_slot(std::span<Copy>& copies)
{
    const std::span<Copy> run = first_run(copies);
    if (is_refused(HandleType::vmm) || is_little(run)) {
        return false;
    }
    const std::optional<cuda::Context> local = copy::inspect_local(run[0].local).context;
    const std::optional<cuda::Context> context = local ? local : cuda::Context::any();
    if (!context) {
        return false;
    }
    const Slots::Lease lease(slots_, context->device, room_for(run));
    const Slot* const slot = lease.get();
    return slot != nullptr &&
           stage(copies, count_within_reach(run, context->device), slot->own_key(), &slot->key());
}

bool Client::stage(std::span<Copy>& copies, size_t count, importer::UnpackedRkey& staging,
                   const PackedRkey* key)
{
    const Span room = staging.bounds();
    const bool is_put = copies[0].is_put;
    Request request;
    if (key != nullptr) {
        request.keys.push_back(*key);
    }
    std::vector<copy::Iov> parts;
    uint64_t used = 0;
    for (const Copy& copy : copies.first(count)) {
        const uint64_t length = std::min(copy.local.length, room.length - used);
        const Span place{key != nullptr ? room.start + used : used, length};
        if (length == 0 ||
            !add_copy(request, copy, key != nullptr ? 0 : Request::host_buffer, place)) {
            break;
        }
        parts.push_back({{copy.local.start, length}, room.start + used, &staging});
        used += padded(length);
    }

    if (is_put) {
        copier_.copy(copy::Direction::put, parts);
    }
    if (!ask(request)) {
        return false;
    }
    if (!is_put) {
        copier_.copy(copy::Direction::get, parts);
    }
    drop_done(copies, request);
    return true;
}

// For the whole allocation, so that it serves the other copies there too.
std::optional<PackedRkey> Client::key_for(Span local)
{
    const cuda::Allocation allocation = cuda::allocation_at(local.start);
    const bool is_worth_mapping = allocation.allocator == cuda::Allocator::legacy ||
                                  (allocation.handle_type != cuda::ShareableType::none &&
                                   (allocation.allocator == cuda::Allocator::pool ||
                                    allocation.span.length >= least_direct_chunk));
    if (!is_worth_mapping || !allocation.span.contains(local)) {
        return std::nullopt;
    }
    PackedRkey key;
    process_.exporter.pack(memh_, allocation.span, &key);
    return is_refused(key.handle_type) ? std::nullopt : std::optional(key);
}

bool Client::ask(const Request& request)
{
    require_wanted();
    link_.send(encode(request));
    Reply reply;
    const size_t size =
        link_.receive(std::as_writable_bytes(std::span(&reply, 1)), *is_cancelled_).size();
    require_wanted();
    if (size != sizeof(reply)) {
        throw link_.explain_end(was_answered_);
    }
    was_answered_ = true;
    if (reply.status == Status::freed) {
        throw Error(reply.status, "the key's owner has freed the memory or withdrawn the key");
    }
    if (reply.status != Status::ok) {
        throw Error(reply.status,
                    "the key's owner cannot make the copy, and says why with UCX_LOG_LEVEL=diag");
    }
    if (reply.refused_key == Reply::none) {
        return true;
    }
    refused_.set(static_cast<size_t>(request.keys.at(reply.refused_key).handle_type));
    return false;
}

void Client::require_wanted() const
{
    if (*is_cancelled_) {
        throw Error(Status::canceled, "it was cancelled");
    }
}

} // namespace ipcx::proxy
