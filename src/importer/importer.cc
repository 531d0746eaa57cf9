#include "importer/importer.h"

#include "cuda/device.h"
#include "util/log.h"

namespace ipcx::importer {
namespace {

// Mapping a chunk takes up to 2 ms, and a key's first transfer need not wait for more.
constexpr uint32_t most_chunks_mapped_at_once = 64;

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

const char* detail_in(const PackedRkey& unshareable)
{
    return reinterpret_cast<const char*>(unshareable.handle.data());
}

} // namespace

bool was_last_key_out_of_reach()
{
    return is_last_key_out_of_reach;
}

Importer::Importer(const Settings& settings, channel::Channel& channel,
                   const channel::FailedPeers& failed_peers, Fallbacks& fallbacks)
    : channel_(channel), failed_peers_(failed_peers), fallbacks_(fallbacks),
      cache_(std::make_shared<Cache>(settings, channel.self(), channel.timeout()))
{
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
        is_last_key_out_of_reach = reason == FallbackReason::no_peer_access ||
                                   reason == FallbackReason::gpu_not_visible ||
                                   is_classed_as_managed(*key);
        return nullptr;
    }
}

RkeyHandle Importer::map(const PackedRkey& key, int local_device, ImportTime time)
{
    if (key.exporter == channel_.self()) {
        PackedRkey own = key;
        if (own.token.newest == unknown_newest) {
            own.token.newest = own_token_for({key.memh_id, unknown_newest}).newest;
        }
        return RkeyHandle(new UnpackedRkey(cache_, own, HandleType::own, local_device));
    }
    if (key.handle_type == HandleType::unshareable) {
        throw Error(Status::driver_error, "the memory cannot be exported");
    }
    RkeyHandle rkey(new UnpackedRkey(cache_, key, key.handle_type, local_device));
    if (failed_peers_.contains(key.exporter)) {
        rkey->fail_with(Status::peer_gone);
    } else {
        rkey->bind(channel_, fallbacks_, time);
    }
    return rkey;
}

RkeyHandle Importer::leave_for_later(const PackedRkey& key, int local_device)
{
    RkeyHandle rkey(new UnpackedRkey(cache_, key, HandleType::unshareable, local_device));
    rkey->may_be_mapped_later_ = true;
    return rkey;
}

UnpackedRkey& Importer::map_late(UnpackedRkey& rkey)
{
    const auto lacks_mapping = [&] {
        return rkey.best().may_be_mapped_later() || rkey.best().is_mapped_at_next_use();
    };
    if (lacks_mapping()) {
        const Lock lock(late_mutex_);
        if (lacks_mapping()) {
            RkeyHandle mapped = map(rkey.key_, rkey.local_device_);
            // It takes one chunk to go for that, and the proxy still serves the others.
            if (mapped->binding_.status == Status::freed) {
                throw mapped->explain(Status::freed, mapped->bounds());
            }
            rkey.best().set_successor(mapped.release());
        }
    }
    return rkey.best();
}

UnpackedRkey& Importer::map_for_use(UnpackedRkey& rkey)
{
    rkey.set_successor(
        map_or_ask_owner(rkey.key_, rkey.local_device_, Occasion::transfer).release());
    return rkey.best();
}

RkeyHandle Importer::map_or_ask_owner(const PackedRkey& key, int local_device, Occasion occasion)
{
    const bool is_unpacking = occasion == Occasion::unpacking;
    const auto unmapped = [&](FallbackReason reason, const char* detail, bool may_pass) {
        RkeyHandle rkey = by_proxy(key, local_device, may_pass);
        fallbacks_.report(reason, key.bounds.length, detail, Fallbacks::Way::proxy);
        return rkey;
    };
    if (key.exporter != channel_.self()) {
        if (key.handle_type == HandleType::unshareable) {
            is_last_key_out_of_reach = is_unpacking && is_gpu_unseen(key);
            return unmapped(key.reason, detail_in(key), false);
        }
        if (key.chunk_count > most_chunks_mapped_at_once && !cache_->has(key)) {
            return by_proxy(key, local_device, true);
        }
    }
    try {
        return map(key, local_device,
                   is_unpacking && key.is_for_a_message != 0
                       ? ImportTime::first_use_if_likely_to_succeed
                       : ImportTime::now);
    } catch (const Error& error) {
        const FallbackReason reason = fallback_reason_of(error.status(), is_gpu_unseen(key));
        // Where the two GPUs cannot reach each other, UCX's staging through the host is no slower.
        const bool may_pass =
            reason == FallbackReason::no_context || reason == FallbackReason::timed_out;
        if (is_unpacking && !may_pass && reason != FallbackReason::import_failed) {
            throw;
        }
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
    if (local_device != cuda::no_device) {
        require_peer_access(local_device, key.gpu);
    }
    // An exporter keeps a connection, and its death is known, only once it has been shown a key.
    if (const auto connection = channel_.connect(key.exporter); !connection->was_heard_from()) {
        channel::Message greeting(channel::Type::greet);
        greeting.header.value = key.memh_id;
        connection->request(std::move(greeting));
    }
    return rkey;
}

} // namespace ipcx::importer
