// The requester's side: gets its copies to the owner by the cheapest way that both can take.
//
// If the owner can map the local buffer, it copies once. Otherwise the data is staged, in a slot of
// GPU memory or else in the link's host buffer, which always works.
#pragma once

#include "proxy/copier.h"
#include "proxy/link.h"
#include "proxy/message.h"
#include "proxy/slots.h"

#include <bitset>

namespace ipcx::proxy {

// Owns a link. For one thread; after it has thrown, it is of no more use.
class Client {
public:
    using Copy = copy::ProxyJob::Copy;

    Client(const Process& process, const Threads& threads, Slots& slots,
           const copy::ProxyJob& first);

    // Makes one request, and takes what that has done off the front of `copies`.
    void carry_some(std::span<Copy>& copies, const std::atomic<bool>& is_cancelled);

    // Until then, a link that fails has copied nothing, unless its owner has died.
    [[nodiscard]] bool was_answered() const { return was_answered_; }

private:
    bool carry_directly(std::span<Copy>& copies);
    bool carry_by_slot(std::span<Copy>& copies);
    // Stages up to `count` of them. `key` is null for the host buffer.
    bool stage(std::span<Copy>& copies, size_t count, importer::UnpackedRkey& staging,
               const PackedRkey* key);

    std::optional<PackedRkey> key_for(Span local);
    [[nodiscard]] bool is_refused(HandleType type) const
    {
        return refused_[static_cast<size_t>(type)];
    }
    // Returns false if the owner has refused a key.
    bool ask(const Request& request);
    void require_wanted() const;

    const Process& process_;
    Slots& slots_;
    Link link_;
    Copier copier_;
    exporter::Memh memh_;
    const bool asks_itself_;
    bool was_answered_ = false;
    const std::atomic<bool>* is_cancelled_ = nullptr;                       // During `carry_some`.
    std::bitset<static_cast<size_t>(HandleType::unshareable) + 1> refused_; // By the owner.
};

} // namespace ipcx::proxy
