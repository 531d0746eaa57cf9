#include "importer/importer.h"

#include "cuda/device.h"

namespace ipcx::importer {
namespace {

thread_local bool is_last_key_out_of_reach = false;

} // namespace

bool was_last_key_out_of_reach()
{
    return is_last_key_out_of_reach;
}

Importer::Importer(const Settings& settings, channel::Channel& channel,
                   const channel::FailedPeers& failed_peers, Fallbacks& fallbacks)
    : channel_(channel), failed_peers_(failed_peers), fallbacks_(fallbacks),
      cache_(std::make_shared<Cache>(settings, channel.timeout()))
{
}

RkeyHandle Importer::unpack(const void* packed, int local_device) noexcept
{
    is_last_key_out_of_reach = false;
    FallbackReason reason{};
    const std::optional<PackedRkey> key = read_key(packed, reason);
    if (!key) {
        fallbacks_.report(reason, Fallbacks::unknown_size);
        return nullptr;
    }
    // Reported here, not by the exporter, who cannot know whether the key is for a peer on this
    // host.
    if (key->handle_type == HandleType::unshareable) {
        fallbacks_.report(key->reason, key->bounds.length,
                          reinterpret_cast<const char*>(key->handle.data()));
        return nullptr;
    }
    if (key->exporter == channel_.self()) {
        return nullptr;
    }
    try {
        RkeyHandle rkey(new UnpackedRkey(cache_, *key));
        if (failed_peers_.contains(key->exporter)) {
            rkey->fail_with(Status::peer_gone);
        } else {
            rkey->bind(*key, context_for_import(local_device, rkey->owning_device()), channel_,
                       fallbacks_);
        }
        return rkey;
    } catch (...) {
        const Error error = current_error();
        const bool is_unseen =
            key->gpu != cuda::Uuid{} && cuda::find_device(key->gpu) == cuda::no_device;
        reason = fallback_reason_of(error.status(), is_unseen);
        fallbacks_.report(reason, key->bounds.length, error.what());
        is_last_key_out_of_reach = reason == FallbackReason::no_peer_access ||
                                   reason == FallbackReason::gpu_not_visible ||
                                   reason == FallbackReason::import_failed;
        return nullptr;
    }
}

} // namespace ipcx::importer
