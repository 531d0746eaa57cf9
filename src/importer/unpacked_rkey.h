// The object to which a uct_rkey_t of ipcx's points. It is the right to use part of an exporter's
// memory, for as long as the exporter allows.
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
    // Leaves the import to the key's first transfer if ImportFailures finds that safe. UCP
    // unpacks the sender's key for every message, but uses it only if the receiver fetches the data
    // with a get.
    first_use_if_likely_to_succeed,
};

// Chooses the context in which to map memory: the current context or an active primary one,
// preferably on the device of the local buffer or on the device that has the memory. Throws
// Status::no_context if there is none.
cuda::Context context_for_import(int local_device, int owning_device);

// Tells a transfer whether it may reach an exporter's memory, and how: through a mapped region,
// directly because the memory is this process's own, or by proxy.
//
// A key keeps its region from being evicted. It counts its own references: one for UCX, and one for
// each series of queued puts or gets (see copy/op.h) that use it. Any thread may call the members.
// Every span in this class is in the exporter's addresses.
class UnpackedRkey final : public Recycled<UnpackedRkey> {
public:
    // If `reached_as` is HandleType::own, the memory is this process's own, and if it is
    // HandleType::unshareable, transfers go by proxy. Such a key needs no mapping and is ready for
    // use. Otherwise `reached_as` is the packed key's handle type, and `bind` or `fail_with` must
    // be called first. `local_device` is the device of the local buffer, or `cuda::no_device` if
    // that is not known.
    UnpackedRkey(std::shared_ptr<Cache> cache, const PackedRkey& key, HandleType reached_as,
                 int local_device);
    UnpackedRkey(const UnpackedRkey&) = delete;
    UnpackedRkey& operator=(const UnpackedRkey&) = delete;

    // Returns what `context_for_import` chooses for this key on the calling thread.
    [[nodiscard]] cuda::Context choose_context() const
    {
        return context_for_import(local_device_, owning_device_);
    }

    // Binds the key to a region that maps its memory for `context`. Throws as Cache::bind does.
    void bind(const cuda::Context& context, channel::Channel& channel, Fallbacks& fallbacks,
              ImportTime time);

    // Makes every transfer with this key fail for that reason.
    void fail_with(Status reason) { binding_.status = reason; }

    // Adds a reference, which `release` takes away. The last release destroys the key.
    void retain() { references_.fetch_add(1, std::memory_order_relaxed); }
    void release() noexcept;
    RkeyHandle share()
    {
        retain();
        return RkeyHandle(this);
    }

    // Returns a number that no other key of this process ever has. The key's address may be reused.
    [[nodiscard]] uint64_t serial() const { return serial_; }

    Successors& successors() { return successors_; }

    // Returns the successor whose bounds hold all of `remote`, or else this key.
    RkeyHandle best_for(Span remote)
    {
        RkeyHandle successor = successors_.find(remote);
        return successor ? std::move(successor) : share();
    }

    // Returns true for a key whose transfers go by proxy only until a thread has mapped the memory.
    [[nodiscard]] bool may_be_mapped_later() const { return may_be_mapped_later_; }

    // Returns true for a key that needs a successor before it can serve a transfer. That is a
    // message's key whose import was left to its first use, or a key whose region was closed with
    // the last endpoint to its owner.
    [[nodiscard]] bool is_mapped_at_next_use() const { return binding_.status == Status::unmapped; }

    // Returns false for a mapped standing key once its owner has unmapped any chunk in its range.
    [[nodiscard]] bool is_up_to_date() const
    {
        return generation_ == nullptr || generation_->load() == packed_generation_;
    }

    // Returns whether a transfer to `remote` has to succeed or fail with this key, because no
    // successor could do better.
    [[nodiscard]] bool is_final_for(Span remote) const;

    [[nodiscard]] const PackedRkey& packed() const { return key_; }

    // Returns the `reached_as` that the constructor was given.
    [[nodiscard]] HandleType handle_type() const { return handle_type_; }

    // Returns whether this process has packed the key itself. Nothing keeps such memory mapped, so
    // each transfer checks it in the same way as its local buffer.
    [[nodiscard]] bool is_own() const { return handle_type_ == HandleType::own; }
    [[nodiscard]] bool is_own_host_memory() const { return is_own() && key_.token.newest == 0; }
    [[nodiscard]] bool needs_proxy() const { return handle_type_ == HandleType::unshareable; }
    [[nodiscard]] const channel::Identity& exporter() const { return key_.exporter; }

    // Returns what a request by proxy has to show the key's owner.
    [[nodiscard]] Grant grant() const
    {
        return {key_.memh_id, key_.token.newest, key_.user_mapping()};
    }

    // Returns the memory that the key reaches now. It is only for a key for which `is_own` is true.
    [[nodiscard]] Allowance own_allowance() const
    {
        return {key_.token.span, key_.token.newest == 0, key_.token.newest, !own_range_.expired()};
    }

    // Returns the buffer that the key was packed for.
    [[nodiscard]] Span bounds() const { return key_.bounds; }

    // Returns the local device that has the memory, or `cuda::no_device` if this process sees none.
    [[nodiscard]] int owning_device() const { return owning_device_; }

    // Returns the number that cuda::number_of gives the memory's GPU, even if this process does not
    // see that GPU.
    [[nodiscard]] unsigned gpu_number() const { return gpu_number_; }

    // Returns an offset that, added to the exporter's addresses, sets them apart from the addresses
    // of this process and of other exporters.
    [[nodiscard]] uint64_t address_space() const { return address_space_; }

    // Returns the region to which the key is bound. Call it only after `check` has passed.
    [[nodiscard]] Region& region() const { return *binding_.region; }

    // Returns whether a transfer can reach the same bytes by an address that is not the key's. Call
    // it only after `check` has passed.
    [[nodiscard]] bool may_be_alias() const
    {
        return key_.is_alias != 0 || region().has_lent_pointers();
    }

    // Returns a context for a transfer whose local buffer has none. That is the context for which
    // the key was unpacked or, if that context no longer exists, one that `context_for_import`
    // chooses. Throws if there is none.
    [[nodiscard]] cuda::Context context() const;

    // Returns Status::ok if a transfer to `remote` may start now, or else the reason why it may
    // not.
    [[nodiscard]] Status check(Span remote) const
    {
        if (!key_.bounds.contains(remote)) {
            return Status::bad_range;
        }
        const Status status = binding_.status;
        return status != Status::ok ? status : region().status_of(remote);
    }

    // Turns a status that `check` has returned into an error that says the reason in words.
    [[nodiscard]] Error explain(Status status, Span remote) const;

    // Counts one use of the key, for `was_used_once`.
    void note_use()
    {
        if (const uint8_t uses = uses_.load(std::memory_order_relaxed); uses < 2) {
            uses_.store(uses + 1, std::memory_order_relaxed);
        }
    }

    // Returns whether the key has been used exactly once. That suggests a message, because
    // rendezvous unpacks a key for each message.
    [[nodiscard]] bool was_used_once() const { return uses_.load(std::memory_order_relaxed) == 1; }

    // Returns a device pointer to `remote`, which stays mapped for as long as the key lives. Throws
    // if `check` fails or the memory cannot be mapped.
    uint64_t lend_pointer(Span remote, const cuda::Context& context);

private:
    friend class Importer;

    ~UnpackedRkey() = default;

    // Makes `is_up_to_date` compare the generation in this standing key with the exporter's current
    // one.
    void watch(std::shared_ptr<const Generations> generations) noexcept;

    std::atomic<uint32_t> references_{1};
    std::atomic<bool> has_lent_pointer_{false};
    std::atomic<uint8_t> uses_{0};
    const HandleType handle_type_;
    bool may_be_mapped_later_ = false;
    // The current generation of the key's range. It is null unless this is a mapped standing key.
    const std::atomic<uint64_t>* generation_ = nullptr;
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
    // `generation_` points into shared memory, and this member keeps that memory mapped.
    std::shared_ptr<const Generations> generations_;
    // The registered range, if this is a standing key that this process has packed itself.
    std::weak_ptr<const Span> own_range_;
    Successors successors_;
};

} // namespace ipcx::importer
