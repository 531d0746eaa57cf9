#include "importer/unpacked_rkey.h"

#include "cuda/device.h"
#include "importer/cache.h"

namespace ipcx::importer {
namespace {

// Identities are random. Should two spaces overlap all the same, some transfers wait needlessly.
uint64_t address_space_of(const channel::Identity& exporter)
{
    return uint64_t{1} << 63 | exporter[0] >> 2;
}

} // namespace

cuda::Context context_for_import(int local_device, int owning_device)
{
    using cuda::Context;
    const int count = static_cast<int>(cuda::devices().size());
    std::optional<Context> context;
    if (local_device >= 0 && local_device < count) {
        context = Context::on_device(local_device);
    }
    context = context ? context : Context::current();
    if (!context && owning_device != cuda::no_device) {
        context = Context::active_primary(owning_device);
    }
    context = context ? context : Context::any();
    if (!context) {
        throw Error(Status::no_context, "none is current, and no primary context is active");
    }
    return *context;
}

UnpackedRkey::UnpackedRkey(std::shared_ptr<Cache> cache, const PackedRkey& key,
                           HandleType reached_as)
    : handle_type_(reached_as), is_alias_(key.is_alias != 0),
      owning_device_(cuda::find_device(key.gpu)),
      address_space_(is_own() ? 0 : address_space_of(key.exporter)), bounds_(key.bounds),
      gpu_number_(cuda::number_of(key.gpu)), cache_(std::move(cache)),
      exporter_(key.exporter), grant_{key.token, key.memh_id}
{
    // A proxy's exporter looks after its own invalidations.
    binding_.memh_id = needs_proxy() ? 0 : key.memh_id;
    if (is_own() || needs_proxy()) {
        cache_->bind_unmapped(binding_);
    }
}

UnpackedRkey::~UnpackedRkey()
{
    const RkeyHandle mapped(mapped_);
}

void UnpackedRkey::bind(const PackedRkey& key, const cuda::Context& context,
                        channel::Channel& channel, Fallbacks& fallbacks)
{
    context_ = context;
    cache_->bind(binding_, key, context, channel, fallbacks);
}

void UnpackedRkey::release() noexcept
{
    if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
        cache_->unbind(binding_, has_lent_pointer_);
        delete this;
    }
}

cuda::Context UnpackedRkey::context() const
{
    return context_.is_alive() ? context_ : context_for_import(cuda::no_device, owning_device_);
}

Error UnpackedRkey::explain(Status status, Span remote) const
{
    const char* reason = "the key's owner has freed the memory or withdrawn the key";
    if (status == Status::bad_range) {
        reason = "the range lies outside the key";
    } else if (status == Status::peer_gone) {
        reason = "the key's owner has ended";
    } else if (status == Status::canceled) {
        reason = "UCX has been closed";
    }
    return {status, "%s (" IPCX_SPAN_FORMAT ", with a key for " IPCX_SPAN_FORMAT ")", reason,
            IPCX_SPAN_ARGUMENTS(remote), IPCX_SPAN_ARGUMENTS(bounds_)};
}

uint64_t UnpackedRkey::lend_pointer(uint64_t remote, const cuda::Context& context)
{
    const Span byte{remote, 1};
    Status status = check(byte);
    if (needs_proxy()) {
        throw Error(Status::no_peer_access, "its memory cannot be mapped");
    }
    if (status == Status::ok && is_own()) {
        return remote;
    }
    if (status == Status::ok && !has_lent_pointer_.exchange(true)) {
        region().lend_pointer();
        status = check(byte); // Whoever invalidates a chunk from now on sees the pointer.
    }
    if (status != Status::ok) {
        throw explain(status, byte);
    }
    return region().mapping_for(context).address + (remote - region().span().start);
}

} // namespace ipcx::importer
