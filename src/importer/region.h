// A region is a peer's allocation, or a run of its VMM chunks, that is mapped in this process.
#pragma once

#include "importer/exporter_client.h"
#include "importer/mapping/mapping.h"
#include "util/mutex.h"

#include <forward_list>

namespace ipcx::importer {

// Returns false if the local `device` is known to have no peer access to `gpu`. For a GPU that this
// process does not see, it returns true.
bool may_reach(int device, const cuda::Uuid& gpu);

// Throws Status::no_peer_access where `may_reach` returns false.
void require_peer_access(int device, const cuda::Uuid& gpu);

// Prepares the calling thread, while this object lives, for the driver calls that map one kind of
// memory. It makes `context` current, except for VMM memory. VMM needs no context, so a background
// thread may map it while the program resets its device.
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

// Tells a transfer where a peer's memory is mapped and whether it is still valid, and keeps the
// mapping open while copies use it.
//
// An allocation counts as one chunk. A chunk is first invalidated, after which no copy starts on
// it, and is closed once the copies in flight have ended. Every span in this class is in the
// exporter's addresses.
//
// A region owns the driver's mapping, and the subscription by which the exporter reports that the
// memory is freed. Any thread may call the members. Only the constructor and `mapping_for` throw.
class Region {
public:
    Region(const PackedRkey& key, const std::vector<Chunk>& chunks,
           std::shared_ptr<const Subscription> subscription, std::unique_ptr<Mapping> mapping);

    [[nodiscard]] HandleType handle_type() const { return handle_type_; }

    // Returns whether the memory is a buffer through which the proxy passes data.
    [[nodiscard]] bool is_slot() const { return is_slot_; }

    [[nodiscard]] const channel::Identity& exporter() const { return exporter_; }
    [[nodiscard]] const cuda::Uuid& gpu() const { return gpu_; }
    [[nodiscard]] Span span() const { return span_; }
    [[nodiscard]] size_t chunk_count() const { return chunks_.size(); }
    [[nodiscard]] const Chunk& chunk(size_t index) const { return chunks_[index].chunk; }

    // Returns whether the region serves the key. It does if the key's chunks are the same as the
    // region's chunks that begin at index `first_chunk`, and all of those chunks are valid.
    [[nodiscard]] bool serves(const PackedRkey& key, size_t first_chunk) const;

    // Returns false if the device is known to have no peer access to the memory's GPU.
    [[nodiscard]] bool can_be_reached_from(int device) const
    {
        return by_device_[device].load(std::memory_order_relaxed) != nullptr ||
               may_reach(device, gpu_);
    }

    // Returns where the context's device finds the memory, and maps the memory for that device if
    // need be. It takes a lock only in that case, and throws if the memory cannot be mapped.
    const DeviceMapping& mapping_for(const cuda::Context& context)
    {
        const DeviceMapping* known = by_device_[context.device].load(std::memory_order_acquire);
        if (known != nullptr && (!known->context || known->context->id == context.id)) {
            return *known;
        }
        return find_or_open(context);
    }

    // Returns whether closing the region would wait for the kernels of no context but this one.
    [[nodiscard]] bool is_open_only_in(const cuda::Context& context) const;

    // Returns one bit for each local device that has mapped the region.
    [[nodiscard]] uint64_t devices() const;

    // Returns Status::ok if every chunk in `span` is valid, or else the reason why one is not.
    [[nodiscard]] Status status_of(Span span) const
    {
        return invalid_count_ == 0 ? Status::ok : scan_status(span);
    }
    [[nodiscard]] bool is_valid(size_t index) const { return chunks_[index].status == Status::ok; }
    [[nodiscard]] size_t valid_chunks() const { return chunks_.size() - invalid_count_; }

    // Keeps new copies from starting on one chunk. Returns whether the chunk was valid until now.
    bool invalidate(size_t index, Status reason);

    // Counts a batch of copies as in flight. A batch calls this before it checks `status_of`. The
    // region has two counters, called phases; the result says which one was used, and must be
    // passed to `end_copy`.
    bool begin_copy()
    {
        const bool phase = phase_;
        ++in_flight_[phase ? 1 : 0];
        return phase;
    }

    // Counts a batch of copies as ended.
    void end_copy(bool phase)
    {
        IPCX_ASSERT(in_flight_[phase ? 1 : 0] != 0);
        --in_flight_[phase ? 1 : 0];
    }

    // The progress of one wait for copies in flight: for each phase, whether it has been seen
    // empty. A wait begins with both false.
    using Drain = std::array<bool, 2>;

    // Returns whether the copies that were in flight at the first call with this `drain` have
    // ended. Copies to the region's valid chunks may go on for ever. So while one phase empties,
    // new copies are counted in the other phase.
    bool has_drained(Drain& drain);

    // Counts a pointer into the region that the program has been given. No chunk is closed until
    // `return_pointer` has been called for every such pointer.
    void lend_pointer() { ++lent_pointers_; }
    void return_pointer() { --lent_pointers_; }
    [[nodiscard]] bool has_lent_pointers() const { return lent_pointers_ != 0; }

    // Closes the invalid chunks that nothing uses any more, and returns their total size. Does
    // nothing while another thread opens or closes this region.
    uint64_t close_invalid_chunks() noexcept;

    // Returns whether any chunk is invalid but still mapped.
    [[nodiscard]] bool has_chunks_to_close() const { return closed_count_ != invalid_count_; }
    [[nodiscard]] bool is_closed() const { return closed_count_ == chunks_.size(); }

    // Leaves the memory mapped for good, and counts the region as closed.
    void abandon();

private:
    struct ChunkState {
        Chunk chunk;
        // The sum of the digests of all chunks before this one in the region. A chunk's digest is
        // the hash that `digest_of` computes.
        uint64_t digest_before = 0;
        std::atomic<Status> status{Status::ok};
        // The next chunk in the list `newly_invalid_` or `draining_`.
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
    // The list of invalid chunks that no closing thread has seen yet. Such a thread takes the whole
    // list at once.
    std::atomic<ChunkState*> newly_invalid_{nullptr};
    // The number of batches in flight in each phase.
    std::array<std::atomic<uint32_t>, 2> in_flight_{};
    // The phase in which `begin_copy` counts a new batch.
    std::atomic<bool> phase_{false};
    std::atomic<uint32_t> lent_pointers_{0};

    // This mutex is held across driver calls, but only by threads that open or close this very
    // region.
    Mutex mutex_{LockRank::region};
    std::shared_ptr<const Subscription> subscription_ IPCX_GUARDED_BY(mutex_);
    std::unique_ptr<Mapping> mapping_ IPCX_GUARDED_BY(mutex_);
    std::forward_list<DeviceMapping> device_mappings_ IPCX_GUARDED_BY(mutex_);
    // The list of invalid chunks that are closed as soon as the wait `drain_` has ended.
    ChunkState* draining_ IPCX_GUARDED_BY(mutex_) = nullptr;
    Drain drain_ IPCX_GUARDED_BY(mutex_){};
};

} // namespace ipcx::importer
