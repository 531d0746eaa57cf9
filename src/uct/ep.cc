#include "uct/ep.h"

namespace ipcx::uct {
namespace {

constexpr size_t max_strided_elements = size_t{1} << 20;

inline copy::Iov part_of(const void* buffer, size_t length, uint64_t remote, uct_rkey_t key)
{
    if (length != 0 && (key == 0 || key == UCT_INVALID_RKEY)) {
        throw Error(Status::bad_range, "the key has not been unpacked");
    }
    return {{reinterpret_cast<uintptr_t>(buffer), length},
            remote,
            reinterpret_cast<importer::UnpackedRkey*>(key)};
}

} // namespace

Ep::Ep(Iface& owner, const channel::Identity& peer)
    : uct_ep_t{owner.handle()}, owner_(owner), peer_(peer),
      in_use_(owner.runtime().dispatcher.importer.cache(), peer),
      queued_{.bit = owner.worker().endpoint_bit_of(peer)}
{
    owner.add(*this);
}

Ep::~Ep()
{
    owner_.remove(*this);
    owner_.queue().close(queued_);
}

ucs_status_t Ep::transfer(copy::Direction direction, std::span<const uct_iov_t> iov,
                          uint64_t remote, uct_rkey_t key, uct_completion_t* completion) noexcept
{
    try {
        if (iov.size() == 1 && iov[0].count == 1) {
            const copy::Iov part = part_of(iov[0].buffer, iov[0].length, remote, key);
            return post(direction, {&part, 1}, completion);
        }
        std::vector<copy::Iov>& parts = owner_.scratch_parts();
        parts.clear();
        for (const uct_iov_t& element : iov) {
            if (element.count > max_strided_elements) {
                throw Error(Status::bad_range, "an iov has more than %zu elements",
                            max_strided_elements);
            }
            const size_t stride = element.stride != 0 ? element.stride : element.length;
            for (size_t i = 0; i < element.count; ++i) {
                parts.push_back(part_of(static_cast<const std::byte*>(element.buffer) + i * stride,
                                        element.length, remote, key));
                remote += element.length;
            }
        }
        return post(direction, parts, completion);
    } catch (...) {
        return refuse();
    }
}

ucs_status_t Ep::transfer_scattered(copy::Direction direction, void* const* buffers,
                                    const size_t* lengths, const uint64_t* remotes,
                                    const uct_rkey_t* keys, size_t count,
                                    uct_completion_t* completion) noexcept
{
    try {
        std::vector<copy::Iov>& parts = owner_.scratch_parts();
        parts.resize(count);
        for (size_t i = 0; i < count; ++i) {
            parts[i] = part_of(buffers[i], lengths[i], remotes[i], keys[i]);
        }
        return post(direction, parts, completion);
    } catch (...) {
        return refuse();
    }
}

ucs_status_t Ep::flush(bool cancel, uct_completion_t* completion)
{
    const Status failure = cancel ? Status::ok : queued_.failure.load();
    // UCP forgets an error that is returned here if another lane's flush ends later.
    if (queued_.outstanding == 0 && (failure == Status::ok || completion == nullptr)) {
        return to_ucs(failure);
    }
    owner_.queue().flush(queued_, completion, cancel);
    return UCS_INPROGRESS;
}

void Ep::fence()
{
    if (queued_.outstanding != 0) {
        owner_.queue().fence();
    }
}

Status Ep::take_failure()
{
    if (failure_taken_) {
        return Status::ok;
    }
    // UCP destroys an endpoint that has failed, and closing the peer's cudaMalloc memory then waits
    // for the program's kernels. That must come no sooner than with the built-in, so with such
    // memory mapped, the death is left to the next transfer or to UCP's other lanes.
    ChannelDispatcher& dispatcher = owner_.runtime().dispatcher;
    const bool is_gone =
        found_peer_gone_ || (dispatcher.failed_peers.contains(peer_) &&
                             !dispatcher.importer.cache().maps_legacy_memory_of(peer_));
    const Status failure = is_gone ? Status::peer_gone : queued_.failure.load();
    failure_taken_ = failure != Status::ok;
    return failure;
}

ucs_status_t Ep::post(copy::Direction direction, std::span<const copy::Iov> parts,
                      uct_completion_t* completion)
{
    const size_t transfers = owner_.queue().post(queued_, direction, parts, completion);
    owner_.note_post();
    // The caller counts one; each transfer will count one off.
    if (transfers > 1 && completion != nullptr) {
        completion->count += static_cast<int>(transfers - 1);
    }
    return transfers == 0 ? UCS_OK : UCS_INPROGRESS;
}

ucs_status_t Ep::refuse() noexcept
{
    const Error error = current_error();
    if (queued_.failure == Status::ok) {
        copy::log_failure(error);
    }
    if (error.status() == Status::peer_gone && !std::exchange(found_peer_gone_, true)) {
        owner_.notice_failure();
    }
    return to_ucs(error.status());
}

} // namespace ipcx::uct
