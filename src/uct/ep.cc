#include "uct/ep.h"

namespace ipcx::uct {
namespace {

constexpr size_t max_strided_elements = size_t{1} << 20;

copy::Part part_of(const void* buffer, size_t length, uint64_t remote, uct_rkey_t key)
{
    if (length != 0 && (key == 0 || key == UCT_INVALID_RKEY)) {
        throw Error(Status::bad_range, "the key has not been unpacked");
    }
    return {{reinterpret_cast<uintptr_t>(buffer), length},
            remote,
            reinterpret_cast<memory::Lease*>(key)};
}

} // namespace

Ep::Ep(Iface& owner, const peer::Identity& peer)
    : uct_ep_t{owner.handle()}, owner_(owner), peer_(peer)
{
    owner.add(*this);
}

Ep::~Ep()
{
    owner_.remove(*this);
    owner_.queue().close(flow_);
}

ucs_status_t Ep::transfer(copy::Direction direction, std::span<const uct_iov_t> iov,
                          uint64_t remote, uct_rkey_t key, uct_completion_t* completion) noexcept
{
    return post(direction, completion, [&](std::vector<copy::Part>& parts) {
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
    });
}

ucs_status_t Ep::put_scattered(void* const* buffers, const size_t* lengths, const uint64_t* remotes,
                               const uct_rkey_t* keys, size_t count,
                               uct_completion_t* completion) noexcept
{
    return post(copy::Direction::put, completion, [&](std::vector<copy::Part>& parts) {
        for (size_t i = 0; i < count; ++i) {
            parts.push_back(part_of(buffers[i], lengths[i], remotes[i], keys[i]));
        }
    });
}

ucs_status_t Ep::flush(bool cancel, uct_completion_t* completion)
{
    if (flow_.is_idle()) {
        const Status failure = flow_.take_failure();
        return cancel ? UCS_OK : to_ucs(failure);
    }
    if (completion != nullptr) {
        owner_.queue().flush(flow_, completion);
    }
    if (cancel) {
        owner_.queue().cancel(flow_);
    }
    return UCS_INPROGRESS;
}

bool Ep::take_failure()
{
    if (failure_taken_ ||
        !(found_peer_gone_ || owner_.runtime().sharing.deaths().contains(peer_))) {
        return false;
    }
    return failure_taken_ = true;
}

template <typename AddParts>
ucs_status_t Ep::post(copy::Direction direction, uct_completion_t* completion,
                      AddParts add_parts) noexcept
{
    try {
        std::vector<copy::Part>& parts = owner_.scratch_parts();
        parts.clear();
        add_parts(parts);
        const size_t transfers = owner_.queue().post(flow_, direction, parts, completion);
        if (transfers == 0) {
            return UCS_OK;
        }
        // The caller counts one; each transfer will count one off.
        if (completion != nullptr) {
            completion->count += static_cast<int>(transfers - 1);
        }
        return UCS_INPROGRESS;
    } catch (...) {
        const Error error = current_error();
        copy::log_failure(error);
        if (error.status() == Status::peer_gone && !std::exchange(found_peer_gone_, true)) {
            owner_.notice_failure();
        }
        return to_ucs(error.status());
    }
}

} // namespace ipcx::uct
