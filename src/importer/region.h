// A peer's allocation, or a run of its VMM chunks, mapped in this process.
#pragma once

#include "importer/exporter_client.h"
#include "importer/mapping/mapping.h"
#include "util/mutex.h"

#include <forward_list>

namespace ipcx::importer {

// False if `device` is known not to reach that GPU. The second then throws Status::no_peer_access.
bool may_reach(int device, const cuda::Uuid& gpu);
void require_peer_access(int device, const cuda::Uuid& gpu);

// Prepares a thread for the driver calls that map one kind of memory. VMM needs no context, so a
// background thread may map it while the program resets its device.
class ImportScope {
public:
    ImportScope(HandleType type, const cuda::Context& context)
    {
        if (type != HandleType::vmm) {
            context_.emplace(context);
        }
    }

private:
    cuda::CaptureGuard capture_;
    std::optional<cuda::ContextScope> context_;
};

// Owns the driver's mapping and the subscription to its free. For any thread; only the constructor
// and `mapping_for` throw.
//
// An allocation counts as one chunk. A chunk is first invalidated, after which no copy starts on
// it, and closed once the copies in flight have ended. Spans are the exporter's addresses.
class Region {
public:
    Region(const PackedRkey& key, const std::vector<Chunk>& chunks,
           std::shared_ptr<const Subscription> subscription, std::unique_ptr<Mapping> mapping);

    [[nodiscard]] HandleType handle_type() const { return handle_type_; }
    [[nodiscard]] bool is_slot() const { return is_slot_; }
    [[nodiscard]] const channel::Identity& exporter() const { return exporter_; }
    [[nodiscard]] const cuda::Uuid& gpu() const { return gpu_; }
    [[nodiscard]] Span span() const { return span_; }
    [[nodiscard]] size_t chunk_count() const { return chunks_.size(); }
    [[nodiscard]] const Chunk& chunk(size_t index) const { return chunks_[index].chunk; }

    // Whether the key is for just the memory that this region has from `first_chunk` on.
    [[nodiscard]] bool serves(const PackedRkey& key, size_t first_chunk) const;

    // False if the device is known to have no peer access to the memory's GPU.
    [[nodiscard]] bool can_be_reached_from(int device) const
    {
        return by_device_[device].load(std::memory_order_relaxed) != nullptr ||
               may_reach(device, gpu_);
    }

    // Takes no lock unless the device has yet to map the memory. Throws if it cannot.
    const DeviceMapping& mapping_for(const cuda::Context& context)
    {
        const DeviceMapping* known = by_device_[context.device].load(std::memory_order_acquire);
        if (known != nullptr && (!known->context || known->context->id == context.id)) {
            return *known;
        }
        return find_or_open(context);
    }

    // Whether closing would wait for the kernels of no other context.
    [[nodiscard]] bool is_open_only_in(const cuda::Context& context) const;

    // A bit for each device that has mapped it.
    [[nodiscard]] uint64_t devices() const;

    // Ok, or the reason why a chunk in `span` is invalid.
    [[nodiscard]] Status status_of(Span span) const
    {
        return invalid_count_ == 0 ? Status::ok : scan_status(span);
    }
    [[nodiscard]] bool is_valid(size_t index) const { return chunks_[index].status == Status::ok; }
    [[nodiscard]] size_t valid_chunks() const { return chunks_.size() - invalid_count_; }

    // Returns whether the chunk was valid until now.
    bool invalidate(size_t index, Status reason);

    // A batch counts as in flight from before it checks `status_of` until it has ended.
    // `begin_copy` returns the phase to pass to `end_copy`.
    bool begin_copy()
    {
        const bool phase = phase_;
        ++in_flight_[phase ? 1 : 0];
        return phase;
    }
    void end_copy(bool phase)
    {
        IPCX_ASSERT(in_flight_[phase ? 1 : 0] != 0);
        --in_flight_[phase ? 1 : 0];
    }

    // Whether the copies that were in flight at the first call with this `drain` have ended. Copies
    // to other chunks may go on for ever, so new ones are counted in the other phase meanwhile.
    using Drain = std::array<bool, 2>;
    bool has_drained(Drain& drain);

    // While the program has a pointer into it, nothing is closed.
    void lend_pointer() { ++lent_pointers_; }
    void return_pointer() { --lent_pointers_; }
    [[nodiscard]] bool has_lent_pointers() const { return lent_pointers_ != 0; }

    // Closes the invalid chunks that nothing uses any more, and returns their size. Does nothing
    // while another thread opens or closes this region.
    uint64_t close_invalid_chunks() noexcept;
    [[nodiscard]] bool has_chunks_to_close() const { return closed_count_ != invalid_count_; }
    [[nodiscard]] bool is_closed() const { return closed_count_ == chunks_.size(); }

    // Leaves the memory mapped for good.
    void abandon();

private:
    struct ChunkState {
        Chunk chunk;
        uint64_t digest_before = 0;
        std::atomic<Status> status{Status::ok};
        ChunkState* next_invalid = nullptr;
    };

    [[nodiscard]] Status scan_status(Span span) const;
    const DeviceMapping& find_or_open(const cuda::Context& context);

    const HandleType handle_type_;
    const bool is_slot_;
    const channel::Identity exporter_;
    const cuda::Uuid gpu_;
    const Span span_;
    std::vector<ChunkState> chunks_;
    std::vector<std::atomic<const DeviceMapping*>> by_device_;
    std::atomic<size_t> invalid_count_{0};
    std::atomic<size_t> closed_count_{0};
    std::atomic<ChunkState*> newly_invalid_{nullptr}; // A list, which a closing thread takes whole.
    std::array<std::atomic<uint32_t>, 2> in_flight_{}; // By phase.
    std::atomic<bool> phase_{false};
    std::atomic<uint32_t> lent_pointers_{0};

    // Held across driver calls, but only by those who open or close this very memory.
    Mutex mutex_{LockRank::region};
    std::shared_ptr<const Subscription> subscription_ IPCX_GUARDED_BY(mutex_);
    std::unique_ptr<Mapping> mapping_ IPCX_GUARDED_BY(mutex_);
    std::forward_list<DeviceMapping> device_mappings_ IPCX_GUARDED_BY(mutex_);
    ChunkState* draining_ IPCX_GUARDED_BY(mutex_) = nullptr; // The list that waits for `drain_`.
    Drain drain_ IPCX_GUARDED_BY(mutex_){};
};

} // namespace ipcx::importer
