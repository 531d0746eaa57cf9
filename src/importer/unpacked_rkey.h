// What a uct_rkey_t of ipcx's points to: the right to use part of a region, for as long as its
// exporter allows.
#pragma once

#include "importer/region_table.h"
#include "importer/successors.h"
#include "rkey/generations.h"
#include "rkey/grant.h"
#include "util/recycled.h"

namespace ipcx::importer {

class Cache;

// When a key's memory is imported, if it is not mapped yet.
enum class ImportTime : uint8_t {
    now,
    // UCP unpacks the sender's key for every message, but uses it only if the receiver gets.
    first_use_if_likely_to_succeed,
};

// The current context or an active primary one, preferably on one of these devices. Throws
// Status::no_context if there is none.
cuda::Context context_for_import(int local_device, int owning_device);

// Keeps its region from being evicted. It counts its own references: one for UCX, and one for each
// run of queued ops. For any thread.
class UnpackedRkey final : public Recycled<UnpackedRkey> {
public:
    // Unless `reached_as` is the key's own handle type, it needs no mapping, and is ready for use:
    // as this process's own memory, or as memory that its owner copies. `local_device` is where the
    // local buffer is, if that is known.
    UnpackedRkey(std::shared_ptr<Cache> cache, const PackedRkey& key, HandleType reached_as,
                 int local_device);
    UnpackedRkey(const UnpackedRkey&) = delete;
    UnpackedRkey& operator=(const UnpackedRkey&) = delete;

    // Otherwise one of these two comes first. See Cache::bind for what the first throws.
    void bind(channel::Channel& channel, Fallbacks& fallbacks, ImportTime time);
    void fail_with(Status reason) { binding_.status = reason; }

    void retain() { references_.fetch_add(1, std::memory_order_relaxed); }
    void release() noexcept;
    RkeyHandle share()
    {
        retain();
        return RkeyHandle(this);
    }

    // Never reused in this process, unlike the key's address.
    [[nodiscard]] uint64_t serial() const { return serial_; }

    Successors& successors() { return successors_; }
    // The successor that has `remote`, or else this key.
    RkeyHandle best_for(Span remote)
    {
        RkeyHandle successor = successors_.find(remote);
        return successor ? std::move(successor) : share();
    }

    // True for a key whose owner copies for it only until a thread has mapped the memory.
    [[nodiscard]] bool may_be_mapped_later() const { return may_be_mapped_later_; }
    // True for a message's key that has not been used, and for a key that has outlived the last
    // endpoint to its owner. Such a key needs a successor before it serves a transfer.
    [[nodiscard]] bool is_mapped_at_next_use() const { return binding_.status == Status::unmapped; }

    // False once the owner has unmapped any chunk in the range of this standing key.
    [[nodiscard]] bool is_up_to_date() const
    {
        return generation_ == nullptr || generation_->load() == packed_generation_;
    }
    // Whether a transfer has to succeed or fail with this key, since no successor could do better.
    [[nodiscard]] bool is_final_for(Span remote) const;

    [[nodiscard]] const PackedRkey& packed() const { return key_; }
    [[nodiscard]] HandleType handle_type() const { return handle_type_; }
    // Nothing keeps such memory mapped, so each transfer checks it as it does its local buffer.
    [[nodiscard]] bool is_own() const { return handle_type_ == HandleType::own; }
    [[nodiscard]] bool is_own_host_memory() const { return is_own() && key_.token.newest == 0; }
    [[nodiscard]] bool needs_proxy() const { return handle_type_ == HandleType::unshareable; }
    [[nodiscard]] const channel::Identity& exporter() const { return key_.exporter; }
    [[nodiscard]] Grant grant() const
    {
        return {key_.memh_id, key_.token.newest, key_.user_mapping()};
    }
    // For a key of this process's own.
    [[nodiscard]] Allowance own_allowance() const
    {
        return {key_.token.span, key_.token.newest == 0, key_.token.newest, !own_range_.expired()};
    }
    [[nodiscard]] Span bounds() const { return key_.bounds; }
    [[nodiscard]] int owning_device() const { return owning_device_; }
    [[nodiscard]] unsigned gpu_number() const { return gpu_number_; }

    // Added to the exporter's addresses, it sets them apart from this process's and from other
    // exporters'.
    [[nodiscard]] uint64_t address_space() const { return address_space_; }

    // These two only after `check` has passed.
    [[nodiscard]] Region& region() const { return *binding_.region; }
    // Whether a transfer can reach the same bytes by an address that is not the key's.
    [[nodiscard]] bool may_be_alias() const
    {
        return key_.is_alias != 0 || region().has_lent_pointers();
    }

    // For transfers whose local buffer has none: the one that the key was unpacked for, while that
    // lives. Throws if there is none.
    [[nodiscard]] cuda::Context context() const;

    // Whether a transfer may start now. `remote` is in the exporter's addresses.
    [[nodiscard]] Status check(Span remote) const
    {
        if (!key_.bounds.contains(remote)) {
            return Status::bad_range;
        }
        const Status status = binding_.status;
        return status != Status::ok ? status : region().status_of(remote);
    }

    // Says in words why `check` has failed.
    [[nodiscard]] Error explain(Status status, Span remote) const;

    void note_use()
    {
        if (const uint8_t uses = uses_.load(std::memory_order_relaxed); uses < 2) {
            uses_.store(uses + 1, std::memory_order_relaxed);
        }
    }
    // Rendezvous unpacks a key for each message.
    [[nodiscard]] bool was_used_once() const { return uses_.load(std::memory_order_relaxed) == 1; }

    // A device pointer to `remote`, which stays mapped for as long as the key lives.
    uint64_t lend_pointer(Span remote, const cuda::Context& context);

private:
    friend class Importer;

    ~UnpackedRkey() = default;

    void watch(std::shared_ptr<const Generations> generations) noexcept;

    std::atomic<uint32_t> references_{1};
    std::atomic<bool> has_lent_pointer_{false};
    std::atomic<uint8_t> uses_{0};
    const HandleType handle_type_;
    bool may_be_mapped_later_ = false;
    const std::atomic<uint64_t>* generation_ = nullptr; // Of a standing key that is mapped.
    uint64_t packed_generation_ = 0;
    const uint64_t serial_;
    const uint64_t address_space_;
    Binding binding_;
    const PackedRkey key_;
    cuda::Context context_;
    const int local_device_;
    const int owning_device_;
    const unsigned gpu_number_;
    const std::shared_ptr<Cache> cache_;
    std::shared_ptr<const Generations> generations_; // Has `generation_`.
    std::weak_ptr<const Span> own_range_;            // Of a standing key of this process's own.
    Successors successors_;
};

} // namespace ipcx::importer
