#include "proxy/server.h"

#include <thread>

namespace ipcx::proxy {

Server::Server(const ProxyDependencies& dependencies, cuda::FreeGate& gate,
               const Descriptor& mailbox)
    : dependencies_(dependencies), gate_(gate), mailbox_(mailbox), by_host_(dependencies.contexts),
      by_slot_(dependencies)
{
}

bool Server::advance(Effort effort) noexcept
{
    if (!mutex_.try_lock()) {
        std::this_thread::yield(); // The thread that has the request may share this core.
        return false;
    }
    const Lock lock(mutex_, std::adopt_lock);
    if (!is_running_ && (effort == Effort::finish || is_abandoned_ || !has_work())) {
        return false;
    }
    mailbox_->pulse.fetch_add(1, std::memory_order_relaxed);
    try {
        if (!(is_running_ ? poll() : begin(effort))) {
            return false;
        }
    } catch (...) {
        fail(0);
        answer_.fails_all = 1;
    }
    pass_.reset();
    mailbox_->answer = answer_;
    answered_ = number_;
    is_running_ = false;
    mailbox_->answered.store(number_, std::memory_order_release);
    return true;
}

bool Server::is_idle() noexcept
{
    if (!mutex_.try_lock()) {
        return false;
    }
    const Lock lock(mutex_, std::adopt_lock);
    return !is_running_;
}

bool Server::begin(Effort effort)
{
    number_ = mailbox_->asked;
    answer_ = {};
    const RequestHeader header = read_request();
    const Way way = header.is_put != 0 ? Way::out_of_staging : Way::into_staging;

    // Before the gate, since mapping waits for the requester's control channel.
    importer::RkeyHandle slot;
    if (header.uses_slot != 0) {
        try {
            if (effort != Effort::all) {
                throw Error(Status::no_memory, "there is no thread to map it on");
            }
            slot = map_slot();
        } catch (...) {
            refuse_slot();
            return true;
        }
    }
    // The registrations are looked up after this. So whoever ends one either is seen there, or
    // waits for the pass.
    if (!pass_.emplace(gate_, cuda::FreeGate::Side::use, spans_).is_held()) {
        return false;
    }
    // While this process was stopped, the requester may have given up.
    if (mailbox_->cancelled == number_) {
        answer_.status = Status::canceled;
        return true;
    }
    keep_granted(slot ? slot->bounds().length : host_staging_size);
    if (!slot || granted_.empty()) {
        by_host_.copy(way, granted_, mailbox_->staging);
        return true;
    }
    try {
        by_slot_.start(way, granted_, *slot);
    } catch (...) {
        refuse_slot();
        return true;
    }
    is_running_ = true;
    return poll();
}

bool Server::poll()
{
    const std::optional<Status> status = by_slot_.poll();
    if (status == Status::no_context) {
        answer_ = {.refuses_slot = 1}; // Host memory outlives a device reset.
    } else if (status && status != Status::ok) {
        throw Error(*status, "a copy through its slot has failed");
    }
    return status.has_value();
}

RequestHeader Server::read_request()
{
    const RequestHeader header = mailbox_->header;
    if (header.copy_count == 0 || header.copy_count > max_copies) {
        throw Error(Status::no_channel, "its request makes no sense");
    }
    copies_.assign(mailbox_->copies.begin(), mailbox_->copies.begin() + header.copy_count);
    std::atomic_signal_fence(std::memory_order_seq_cst); // Nothing is read from there again.

    pass_.reset();
    spans_.clear();
    const Grant* last = nullptr;
    for (const RequestedCopy& copy : copies_) {
        if (copy.length == 0 || copy.span().wraps()) {
            throw Error(Status::no_channel, "its request makes no sense");
        }
        if (last != nullptr && *last == copy.grant) {
            spans_.back() = spans_.back().joined(copy.span());
        } else {
            spans_.push_back(copy.span());
        }
        last = &copy.grant;
    }
    return header;
}

importer::RkeyHandle Server::map_slot()
{
    const auto packed = mailbox_->slot_key;
    FallbackReason why_not{};
    const std::optional<PackedRkey> key = read_key(packed.data(), why_not);
    // Any other key would have this process map cudaMalloc memory, or copy within its own memory.
    if (!key || key->is_slot == 0 || key->handle_type != HandleType::vmm ||
        key->exporter == dependencies_.channel.self()) {
        throw Error(Status::no_channel, "its key is not a slot's");
    }
    // A program may reset its device while a peer uses its host memory. Patches are made one at a
    // time, and the one that speeds the copies up goes first.
    if (std::ranges::any_of(copies_, &Grant::is_for_host_memory, &RequestedCopy::grant) &&
        cuda::PinnedHold::is_patched()) {
        cuda::request(cuda::Patch::resets);
    }
    const SomeContext context(dependencies_.contexts);
    return dependencies_.importer.map(*key, cuda::allocation_at(copies_.front().at_owner).device);
}

// Fills `granted_` with the copies before the first that its grant does not allow.
void Server::keep_granted(uint64_t staging_size)
{
    granted_.clear();
    try {
        const Grant* last = nullptr;
        Allowance allowance;
        Span checked;
        for (const RequestedCopy& copy : copies_) {
            if (last == nullptr || *last != copy.grant) {
                allowance = dependencies_.exporter.registrations().allowance_for(copy.grant);
                checked = {};
                last = &copy.grant;
            }
            if (!allowance.span.contains(copy.span()) || !checked.contains(copy.span())) {
                checked = require_granted(allowance, copy.span());
            }
            if (uint64_t{copy.offset} + copy.length > staging_size) {
                throw Error(Status::bad_range, "a copy lies outside the staging memory");
            }
            granted_.push_back({copy.span(), copy.offset});
        }
        answer_.copies_made = static_cast<uint32_t>(granted_.size());
    } catch (...) {
        fail(static_cast<uint32_t>(granted_.size()));
    }
}

// These two are for the exception that is being handled.
void Server::refuse_slot() noexcept
{
    IPCX_LOG(diag, "a peer has to stage its transfers in host memory: %s", current_error().what());
    answer_ = {.refuses_slot = 1};
}

void Server::fail(uint32_t copies_made) noexcept
{
    const Error error = current_error();
    IPCX_LOG(diag, "cannot copy for a peer: %s", error.what());
    answer_ = {copies_made,
               error.status() == Status::canceled ? Status::peer_gone : error.status()};
}

} // namespace ipcx::proxy
