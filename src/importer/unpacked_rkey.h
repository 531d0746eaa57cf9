// What a uct_rkey_t of ipcx's points to: the right to use part of a region, for as long as its
// exporter allows.
#pragma once

#include "importer/region_table.h"
#include "rkey/grant.h"

namespace ipcx::importer {

class Cache;

// The current context or an active primary one, preferably on one of these devices. Throws
// Status::no_context if there is none.
cuda::Context context_for_import(int local_device, int owning_device);

// Keeps its region from being evicted. It counts its own references: one for UCX, and one for each
// run of queued ops. For any thread.
class UnpackedRkey {
public:
    // Unless `reached_as` is the key's own handle type, it needs no mapping, and is ready for use:
    // as this process's own memory, or as memory that its owner copies.
    UnpackedRkey(std::shared_ptr<Cache> cache, const PackedRkey& key, HandleType reached_as);
    UnpackedRkey(const UnpackedRkey&) = delete;
    UnpackedRkey& operator=(const UnpackedRkey&) = delete;

    // Otherwise one of these two comes first. See Cache::bind for what the first throws.
    void bind(const PackedRkey& key, const cuda::Context& context, channel::Channel& channel,
              Fallbacks& fallbacks);
    void fail_with(Status reason) { binding_.status = reason; }

    void retain() { references_.fetch_add(1, std::memory_order_relaxed); }
    void release() noexcept;
    [[nodiscard]] bool is_shared() const { return references_ > 1; }

    // A key that needs a proxy may be mapped later. From then on, transfers use that one.
    [[nodiscard]] bool may_be_mapped_later() const { return late_ != nullptr; }
    UnpackedRkey& best()
    {
        UnpackedRkey* const mapped = mapped_.load(std::memory_order_acquire);
        return mapped != nullptr ? *mapped : *this;
    }

    [[nodiscard]] HandleType handle_type() const { return handle_type_; }
    // Nothing keeps such memory mapped, so each transfer checks it as it does its local buffer.
    [[nodiscard]] bool is_own() const { return handle_type_ == HandleType::own; }
    [[nodiscard]] bool is_own_host_memory() const { return is_own() && grant_.token.newest == 0; }
    [[nodiscard]] bool needs_proxy() const { return handle_type_ == HandleType::unshareable; }
    [[nodiscard]] const channel::Identity& exporter() const { return exporter_; }
    [[nodiscard]] const Grant& grant() const { return grant_; }
    [[nodiscard]] Span bounds() const { return bounds_; }
    [[nodiscard]] int owning_device() const { return owning_device_; }
    [[nodiscard]] unsigned gpu_number() const { return gpu_number_; }

    // Added to the exporter's addresses, it sets them apart from this process's and from other
    // exporters'.
    [[nodiscard]] uint64_t address_space() const { return address_space_; }

    // These two only after `check` has passed.
    [[nodiscard]] Region& region() const { return *binding_.region; }
    // Whether a transfer can reach the same bytes by an address that is not the key's.
    [[nodiscard]] bool may_be_alias() const { return is_alias_ || region().has_lent_pointers(); }

    // For transfers whose local buffer has none: the one that the key was unpacked for, while that
    // lives. Throws if there is none.
    [[nodiscard]] cuda::Context context() const;

    // Whether a transfer may start now. `remote` is in the exporter's addresses.
    [[nodiscard]] Status check(Span remote) const
    {
        if (!bounds_.contains(remote)) {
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
    uint64_t lend_pointer(uint64_t remote, const cuda::Context& context);

private:
    friend class Importer;

    struct Late {
        PackedRkey key;
        int local_device;
    };

    ~UnpackedRkey();

    std::atomic<uint32_t> references_{1};
    std::atomic<bool> has_lent_pointer_{false};
    std::atomic<uint8_t> uses_{0};
    std::atomic<UnpackedRkey*> mapped_{nullptr}; // Holds a reference.
    const HandleType handle_type_;
    const bool is_alias_;
    const int owning_device_;
    const uint64_t address_space_;
    const Span bounds_;
    Binding binding_;
    cuda::Context context_;
    const unsigned gpu_number_;
    const std::shared_ptr<Cache> cache_;
    const channel::Identity exporter_;
    const Grant grant_;
    std::unique_ptr<const Late> late_;
};

struct ReleaseRkey {
    void operator()(UnpackedRkey* rkey) const { rkey->release(); }
};
using RkeyHandle = std::unique_ptr<UnpackedRkey, ReleaseRkey>;

} // namespace ipcx::importer
