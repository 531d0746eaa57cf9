#include "memory/lease.h"

#include "cuda/device.h"
#include "memory/sharing.h"

namespace ipcx::memory {
namespace {

// Identities are random. Should two spaces overlap all the same, some transfers wait needlessly.
uint64_t address_space_of(const peer::Identity& owner)
{
    return uint64_t{1} << 63 | owner[0] >> 2;
}

} // namespace

Lease::Lease(std::shared_ptr<Cache> cache, const Key& key)
    : kind_(key.kind), is_alias_(key.is_alias != 0), owning_device_(cuda::find_device(key.gpu)),
      address_space_(address_space_of(key.owner)), bounds_(key.bounds),
      gpu_number_(cuda::number_of(key.gpu)), registration_(key.registration),
      cache_(std::move(cache))
{
}

void Lease::release() noexcept
{
    if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
        cache_->give_back(*this);
        delete this;
    }
}

cuda::Context Lease::context() const
{
    return context_.is_alive() ? context_ : context_for_import(cuda::no_device, owning_device_);
}

Error Lease::explain(Status status, Span remote) const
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

uint64_t Lease::lend_pointer(uint64_t remote, const cuda::Context& context)
{
    const Span byte{remote, 1};
    Status status = check(byte);
    if (status == Status::ok && !has_lent_pointer_.exchange(true)) {
        region_->lend_pointer();
        status = check(byte); // Whoever revokes from now on sees the loan.
    }
    if (status != Status::ok) {
        throw explain(status, byte);
    }
    return region_->view_for(context).address + (remote - region_->span().start);
}

} // namespace ipcx::memory
