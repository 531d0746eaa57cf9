#include "importer/importer.h"

#include "cuda/device.h"
#include "util/log.h"

namespace ipcx::importer {
namespace {

thread_local bool is_last_key_out_of_reach = false;

bool is_gpu_unseen(const PackedRkey& key)
{
    return key.gpu != cuda::Uuid{} && cuda::find_device(key.gpu) == cuda::no_device;
}

// Whether UCX classes the key's memory as managed. If this process cannot use such a key even by
// proxy, the key's owner is unlikely to reach this process's memory either.
bool is_classed_as_managed(const PackedRkey& key)
{
    return key.handle_type == HandleType::unshareable &&
           (key.reason == FallbackReason::managed || key.reason == FallbackReason::graph_memory ||
            key.reason == FallbackReason::pool_not_exportable);
}

bool is_out_of_reach(FallbackReason reason)
{
    return reason == FallbackReason::no_peer_access || reason == FallbackReason::gpu_not_visible;
}

// What can be told without an import. Of a GPU that this process does not see, only NVML can tell.
bool is_out_of_reach(const PackedRkey& key, int local_device)
{
    const int owning_device = cuda::find_device(key.gpu);
    if (key.gpu == cuda::Uuid{} || (local_device == cuda::no_device && !cuda::Context::any())) {
        return false;
    }
    const int device = local_device != cuda::no_device
                           ? local_device
                           : context_for_import(local_device, owning_device).device;
    if (owning_device != cuda::no_device) {
        return !may_reach(device, key.gpu);
    }
    const std::optional<cuda::Link> link = cuda::link_between(device, cuda::number_of(key.gpu));
    return link && !link->is_open;
}

const char* detail_in(const PackedRkey& unshareable)
{
    return reinterpret_cast<const char*>(unshareable.handle.data());
}

} // namespace

bool was_last_key_out_of_reach()
{
    return is_last_key_out_of_reach;
}

Importer::Importer(const CacheSettings& settings, channel::Channel& channel,
                   const channel::FailedPeers& failed_peers, Fallbacks& fallbacks,
                   std::function<OwnMemory(const PackedRkey&)> find_own)
    : channel_(channel), failed_peers_(failed_peers), fallbacks_(fallbacks),
      find_own_(std::move(find_own)),
      cache_(std::make_shared<Cache>(settings, channel.self(), channel.timeout())),
      late_mapper_(std::bind_front(&Importer::map_in_background, this))
{
}

Importer::~Importer()
{
    stop(Time::max());
    cache_->shut_down();
}

void Importer::stop(Time deadline) noexcept
{
    cache_->stop_importing();
    late_mapper_.stop(deadline);
}

RkeyHandle Importer::unpack(const void* packed, int local_device) noexcept
{
    if (*static_cast<const uint8_t*>(packed) == no_key) {
        return nullptr;
    }
    is_last_key_out_of_reach = false;
    FallbackReason reason{};
    const std::optional<PackedRkey> key = read_key(packed, reason);
    if (!key) {
        fallbacks_.report(reason, Fallbacks::unknown_size);
        return nullptr;
    }
    // Reported here, not by the exporter, who cannot know whether the key is for a peer on this
    // host.
    if (!key->has_token()) {
        fallbacks_.report(key->reason, key->bounds.length, detail_in(*key));
        is_last_key_out_of_reach = is_classed_as_managed(*key);
        return nullptr;
    }
    try {
        return map_or_ask_owner(*key, local_device, Occasion::unpacking);
    } catch (...) {
        const Error error = current_error();
        reason = fallback_reason_of(error.status(), is_gpu_unseen(*key));
        if (key->token.newest != 0) {
            fallbacks_.report(reason, key->bounds.length, error.what());
        }
        is_last_key_out_of_reach = is_out_of_reach(reason) || is_classed_as_managed(*key);
        return nullptr;
    }
}

RkeyHandle Importer::map(const PackedRkey& key, int local_device, ImportTime time,
                         const cuda::Context* context)
{
    if (key.exporter == channel_.self()) {
        return map_own(key, local_device);
    }
    if (key.handle_type == HandleType::unshareable) {
        throw Error(Status::driver_error, "the memory cannot be exported");
    }
    RkeyHandle rkey(new UnpackedRkey(cache_, key, key.handle_type, local_device));
    if (failed_peers_.contains(key.exporter)) {
        rkey->fail_with(Status::peer_gone);
        return rkey;
    }
    try {
        if (key.is_standing != 0) {
            rkey->watch(cache_->fetch_generations(channel_, key));
        }
    } catch (const Error& error) {
        // After ucp_mem_unmap, or with a fabric handle and no channel, it is a key like any other.
        const Status status = error.status();
        if (status != Status::freed && status != Status::no_channel &&
            status != Status::peer_gone) {
            throw;
        }
    }
    rkey->bind(context != nullptr ? *context : rkey->choose_context(), channel_, fallbacks_, time);
    return rkey;
}

RkeyHandle Importer::map_own(const PackedRkey& key, int local_device)
{
    if (key.token.newest != unknown_newest && key.is_standing == 0) {
        return RkeyHandle(new UnpackedRkey(cache_, key, HandleType::own, local_device));
    }
    const OwnMemory memory = find_own_(key);
    PackedRkey whole = key;
    whole.token.newest = memory.newest;
    RkeyHandle rkey(new UnpackedRkey(cache_, whole, HandleType::own, local_device));
    rkey->own_range_ = memory.range;
    return rkey;
}

RkeyHandle Importer::leave_for_later(const PackedRkey& key, int local_device)
{
    RkeyHandle rkey(new UnpackedRkey(cache_, key, HandleType::unshareable, local_device));
    rkey->may_be_mapped_later_ = true;
    return rkey;
}

RkeyHandle Importer::key_for_transfer(UnpackedRkey& rkey, Span remote)
{
    RkeyHandle best = rkey.best_for(remote);
    if (best->is_mapped_at_next_use() && !is_left_to_owner(rkey.key_)) {
        std::vector<RkeyHandle> successors(1);
        best = map_or_ask_owner(rkey.key_, rkey.local_device_, Occasion::transfer);
        successors.front() = best->share();
        rkey.successors().replace(std::move(successors));
    }
    if (best->is_final_for(remote)) {
        return best;
    }
    late_mapper_.note_use(rkey);
    return best->needs_proxy() ? std::move(best) : by_proxy(rkey.key_, cuda::no_device, true);
}

void Importer::map_late(UnpackedRkey& rkey, const cuda::Context& context)
{
    const Lock lock(late_mutex_);
    if (rkey.best_for(rkey.bounds())->is_final_for(rkey.bounds())) {
        return;
    }
    try {
        if (rkey.key_.is_standing != 0) {
            map_runs(rkey, context);
            return;
        }
    } catch (const Error& error) {
        // See `map` for the standing keys that serve as ordinary ones.
        if (error.status() != Status::freed && error.status() != Status::no_channel) {
            throw;
        }
    }
    std::vector<RkeyHandle> successors(1);
    const RkeyHandle& mapped = successors.front() =
        map(rkey.key_, rkey.local_device_, ImportTime::now, &context);
    // It takes one chunk to go for that, and the proxy still serves the others.
    if (mapped->binding_.status == Status::freed) {
        throw mapped->explain(Status::freed, mapped->bounds());
    }
    rkey.successors().replace(std::move(successors));
}

void Importer::map_runs(UnpackedRkey& rkey, const cuda::Context& context)
{
    const std::vector<PackedRkey> runs = cache_->client_for(channel_, rkey.key_).describe_runs();
    std::vector<RkeyHandle> successors;
    for (const PackedRkey& run : runs) {
        if (run.handle_type == HandleType::vmm) {
            successors.push_back(map(run, rkey.local_device_, ImportTime::now, &context));
        }
    }
    const bool has_all = successors.size() == runs.size();
    rkey.successors().replace(std::move(successors));
    if (!has_all) {
        throw Error(Status::driver_error, "some of its chunks cannot be exported");
    }
}

void Importer::map_in_background(UnpackedRkey& rkey, const std::optional<cuda::Context>& context)
{
    try {
        if (!context) {
            throw Error(Status::no_context, "none is current, and no primary context is active");
        }
        map_late(rkey, *context);
    } catch (const Error& error) {
        const Status status = error.status();
        if (rkey.key_.is_for_chunks() && status != Status::freed && status != Status::peer_gone &&
            status != Status::canceled) {
            fallbacks_.report(fallback_reason_of(status, is_gpu_unseen(rkey.key_)),
                              rkey.bounds().length, error.what(), Fallbacks::Way::proxy);
        }
        throw;
    }
}

// Whether the key is for VMM chunks that would have to be imported first. The built-in maps a
// fabric handle without its owner's help, so a program may rely on that.
bool Importer::is_left_to_owner(const PackedRkey& key)
{
    if (!key.is_for_chunks() || key.exporter == channel_.self()) {
        return false;
    }
    if (key.handle_type != HandleType::vmm) {
        return true;
    }
    const bool is_mapped =
        cache_->has(key) && (key.is_standing == 0 || cache_->generations_of(key.exporter));
    return !is_mapped && key.has_fabric_handle == 0;
}

RkeyHandle Importer::map_or_ask_owner(const PackedRkey& key, int local_device, Occasion occasion)
{
    const bool is_unpacking = occasion == Occasion::unpacking;
    const auto unmapped = [&](FallbackReason reason, const char* detail, bool may_pass) {
        RkeyHandle rkey = by_proxy(key, local_device, may_pass);
        fallbacks_.report(reason, key.bounds.length, detail, Fallbacks::Way::proxy);
        return rkey;
    };
    // Between GPUs that cannot reach each other, UCX's pipeline through the host carries a message
    // faster than the proxy does. A put or get it would emulate, 8 KB at a time.
    const bool has_pipeline = is_unpacking && key.is_for_a_message != 0;
    const bool is_unshareable =
        key.exporter != channel_.self() && key.handle_type == HandleType::unshareable;
    if (const bool is_for_later = is_left_to_owner(key); is_for_later || is_unshareable) {
        is_last_key_out_of_reach = is_unpacking && is_out_of_reach(key, local_device);
        if (has_pipeline && is_last_key_out_of_reach) {
            throw Error(Status::no_peer_access, "this process's GPU cannot reach its owner's");
        }
        return is_for_later ? by_proxy(key, local_device, true)
                            : unmapped(key.reason, detail_in(key), false);
    }
    try {
        return map(key, local_device,
                   has_pipeline ? ImportTime::first_use_if_likely_to_succeed : ImportTime::now);
    } catch (const Error& error) {
        const FallbackReason reason = fallback_reason_of(error.status(), is_gpu_unseen(key));
        const bool may_pass =
            reason == FallbackReason::no_context || reason == FallbackReason::timed_out;
        const bool is_for_proxy = may_pass || reason == FallbackReason::import_failed ||
                                  (is_out_of_reach(reason) && !has_pipeline);
        if (is_unpacking && !is_for_proxy) {
            throw;
        }
        is_last_key_out_of_reach = is_unpacking && is_out_of_reach(reason);
        return unmapped(reason, error.what(), may_pass);
    }
}

RkeyHandle Importer::by_proxy(const PackedRkey& key, int local_device, bool may_be_mapped_later)
{
    RkeyHandle rkey =
        may_be_mapped_later
            ? leave_for_later(key, local_device)
            : RkeyHandle(new UnpackedRkey(cache_, key, HandleType::unshareable, local_device));
    if (failed_peers_.contains(key.exporter)) {
        rkey->fail_with(Status::peer_gone);
        return rkey;
    }
    greet(*channel_.connect(key.exporter), key.memh_id);
    return rkey;
}

} // namespace ipcx::importer
