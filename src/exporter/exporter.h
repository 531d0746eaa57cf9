// The exporter packs keys for this process's memory, answers the peers that map that memory, and
// tells them when it is freed.
//
// The headers of this folder use these words:
// - An "importer" is a peer that has unpacked a key of this process's.
// - A "chunk" is one mapped piece of VMM memory. Any other allocation counts as one chunk.
// - "Legacy" memory comes from cudaMalloc and is shared by cuIpcGetMemHandle.
// - A "notice" is a message that tells an importer, over the control channel, of a free, an
//   invalidation or a lack of memory. To "announce" an event is to send notices of it.
// - A "token" is the part of a key that proves which memory the key's holder was given. Its "MAC"
//   is a message authentication code that only this process can compute.
// - A "registration" is one uct_mem_h. A "user mapping" is a range that the program has registered
//   with ucp_mem_map, and lasts until ucp_mem_unmap.
// - A "standing key" is a key for a user mapping of a VMM range; see vmm_ranges.h.
// - A "hook" is a function of ipcx's that runs when the program frees or unmaps memory. A hook
//   "reports" the free to the exporter, which then announces it.
// - The "channel's reader" is the thread that reads the control channel; see channel/channel.h.
#pragma once

#include "channel/channel.h"
#include "exporter/memh.h"
#include "exporter/registrations.h"
#include "exporter/subscribers.h"
#include "util/log.h"

namespace ipcx::exporter {

// Runs `step`, and only logs what it throws. It is for work inside the program's own free or
// allocation, which must not fail because of ipcx.
template <typename Step>
void log_and_ignore(Step step) noexcept
{
    try {
        step();
    } catch (...) {
        IPCX_LOG(diag, "memory may come back late: %s", current_error().what());
    }
}

// Adds one to a counter for as long as this object lives, to show other threads that a call is
// under way.
class Counted {
public:
    explicit Counted(std::atomic<unsigned>& count) : count_(count) { ++count_; }
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;
    ~Counted() { --count_; }

private:
    std::atomic<unsigned>& count_;
};

// Shares this process's memory with peers, and sees to it that they stop using the memory when the
// program takes it back. It owns the secret behind the MACs of its keys, and the record of which
// importer maps what. Any thread may call the members, unless a member's comment names a thread.
class Exporter {
public:
    explicit Exporter(channel::Channel& channel);

    [[nodiscard]] const Credentials& credentials() const { return credentials_; }

    // Writes the key for a buffer of the registration. The key has `short_key_size` bytes if the
    // registration is for what UCX classes as host memory (see Memh::has_short_keys), and otherwise
    // `packed_key_size` bytes. If the program is packing the key for a user mapping, `mapping` is
    // that mapping's id. The id of a user mapping that has ended is ignored.
    void pack(Memh& memh, Span buffer, void* packed, std::optional<uint64_t> mapping = {}) noexcept;

    // Makes the registration's keys fail in all importers. Returns once the importers have stopped
    // using those keys, or the time limit has passed.
    void invalidate(const Memh& memh) noexcept;

    // Announces a free that the program has just made. Importers hear of a free only when it takes
    // effect, because a kernel that the free waits for may itself be waiting for their puts into
    // that very memory.
    void after_free(const cuda::Allocation& allocation) noexcept;

    // Announces the chunks that the program has just unmapped with cuMemUnmap, and raises the
    // generations of the VMM ranges that `span` overlaps.
    void after_unmap(Span span) noexcept;

    // Handles a free that the program is about to put in a stream. The free is announced when the
    // stream reaches it, or at once if the stream is idle. If the stream is being captured into a
    // graph, the call does nothing.
    void before_free_on(CUstream stream, const cuda::Allocation& allocation) noexcept;

    // Tells `look_for_frees` that a hook is going to report a free. The hook calls this function
    // before the memory is freed or unmapped, and keeps the returned object until it has reported
    // the free or the unmap.
    [[nodiscard]] Counted reporting_free() { return Counted(reported_frees_); }

    // Finds and announces the frees that no hook has reported. It looks a few times a second while
    // importers are connected, and returns when to call it again. Only the channel's reader calls
    // this.
    Time look_for_frees(Time now) noexcept;

    VmmRanges& vmm_ranges() { return vmm_ranges_; }
    Subscribers& subscribers() { return *subscribers_; }
    Registrations& registrations() { return registrations_; }

    // Answers one request of an importer's. Only the channel's reader calls this function. It can
    // throw std::bad_alloc.
    void on_request(const std::shared_ptr<channel::Connection>& importer,
                    const channel::Message& request);

    // Keeps the channel's reader out of the driver, which is about to shut down.
    void prepare_exit() noexcept;

private:
    bool is_registered_range(uint64_t user_mapping, Span buffer) noexcept;
    void record(PackedRkey& key) noexcept;

    channel::Channel& channel_;
    const Credentials credentials_;
    VmmRanges vmm_ranges_{credentials_};
    Registrations registrations_{vmm_ranges_};
    // This member is a shared pointer because a free that waits in a stream may outlast the
    // Exporter.
    const std::shared_ptr<Subscribers> subscribers_;
    std::atomic<bool> exiting_{false};
    // The number of calls by the channel's reader that may be inside the driver.
    std::atomic<unsigned> channel_calls_{0};
    // The number of results of `reporting_free` that are alive.
    std::atomic<unsigned> reported_frees_{0};

    // When `look_for_frees` looks next. Only the channel's reader uses this member.
    Time next_look_;
    // The address at which `look_for_frees` goes on. Only the channel's reader uses this member.
    uint64_t next_address_ = 0;
};

} // namespace ipcx::exporter
