#include "importer/unpacked_rkey.h"

#include "cuda/device.h"
#include "importer/cache.h"

namespace ipcx::importer {
namespace {

std::atomic<uint64_t> last_serial{0};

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
                           HandleType reached_as, int local_device)
    : handle_type_(reached_as), serial_(last_serial.fetch_add(1, std::memory_order_relaxed) + 1),
      address_space_(is_own() ? 0 : address_space_of(key.exporter)), key_(key),
      local_device_(local_device), owning_device_(cuda::find_device(key.gpu)),
      gpu_number_(owning_device_ != cuda::no_device ? owning_device_ : cuda::number_of(key.gpu)),
      cache_(std::move(cache))
{
    // A proxy's exporter looks after its own invalidations.
    binding_.memh_id = needs_proxy() ? 0 : key.memh_id;
    if (is_own() || needs_proxy()) {
        cache_->bind_unmapped(binding_);
    }
}

void UnpackedRkey::watch(std::shared_ptr<const Generations> generations) noexcept
{
    generations_ = std::move(generations);
    generation_ = &(*generations_)->of(key_.user_mapping());
    packed_generation_ = key_.vmm().generation;
}

bool UnpackedRkey::is_final_for(Span remote) const
{
    const Status status = check(remote);
    if (status == Status::ok) {
        return !may_be_mapped_later_ && is_up_to_date();
    }
    return status != Status::unmapped && (status != Status::freed || generation_ == nullptr);
}

void UnpackedRkey::bind(const cuda::Context& context, channel::Channel& channel,
                        Fallbacks& fallbacks, ImportTime time)
{
    context_ = context;
    cache_->bind(binding_, key_, context_, channel, fallbacks, time);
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
            IPCX_SPAN_ARGUMENTS(remote), IPCX_SPAN_ARGUMENTS(key_.bounds)};
}

uint64_t UnpackedRkey::lend_pointer(Span remote, const cuda::Context& context)
{
    Status status = check(remote);
    if (status == Status::ok && needs_proxy()) {
        throw Error(Status::no_peer_access, "its memory cannot be mapped");
    }
    if (status == Status::ok && is_own()) {
        return remote.start;
    }
    if (status == Status::ok && !has_lent_pointer_.exchange(true)) {
        region().lend_pointer();
        status = check(remote); // Whoever invalidates a chunk from now on sees the pointer.
    }
    if (status != Status::ok) {
        throw explain(status, remote);
    }
    return region().mapping_for(context).address + (remote.start - region().span().start);
}

} // namespace ipcx::importer
