#include "proxy/server.h"

namespace ipcx::proxy {

Server::Server(const Process& process, const Threads& threads, cuda::FreeGate& gate, Link& link)
    : process_(process), gate_(gate), link_(link), copier_(process, threads)
{
}

void Server::run()
{
    const auto answer = [&](Reply reply) { link_.send(std::as_bytes(std::span(&reply, 1))); };
    const importer::Cache::NoLegacyClose no_close;
    std::vector<std::byte> buffer(max_request_size);
    for (std::span<const std::byte> bytes; !(bytes = link_.receive(buffer)).empty();) {
        Reply reply;
        try {
            const std::optional<Request> request = decode(bytes);
            if (!request) {
                throw Error(Status::no_channel, "its request makes no sense");
            }
            reply = serve(*request);
        } catch (...) {
            const Status status = current_error().status();
            answer({status == Status::canceled ? Status::peer_gone : status});
            throw;
        }
        answer(reply);
    }
}

Reply Server::serve(const Request& request)
{
    std::vector<Span> spans;
    for (const Grant& grant : request.grants) {
        if (!process_.exporter.has_made(grant.token)) {
            throw Error(Status::no_channel, "%s", describe(channel::Refusal::wrong_mac));
        }
        spans.push_back(grant.token.span);
    }
    // A program may reset its device while a peer uses its host memory. Through the host buffer,
    // such a copy needs no context here.
    if (!request.keys.empty() && std::ranges::any_of(request.grants, &Grant::is_for_host_memory)) {
        cuda::request(cuda::Patch::resets);
    }
    const SomeContext context(process_);
    // Or the end of the program's last endpoint to the requester would close its keys' mappings.
    std::optional<importer::PeerInUse> in_use;
    if (!request.keys.empty()) {
        in_use.emplace(process_.importer.cache(), request.keys.front().exporter);
    }
    Reply reply;
    Mapped mapped;
    const std::vector<copy::Iov> parts = map_keys(request, mapped, reply);
    if (reply.refused_key != Reply::none) {
        return reply;
    }

    const cuda::FreeGate::Pass pass(gate_, cuda::FreeGate::Side::request, spans);
    check(request);
    // If this process was stopped, the requester may have given up, and reused its buffers.
    if (!link_.is_wanted()) {
        throw Error(Status::canceled, "it has cancelled the request");
    }
    for (size_t first = 0, end = 0; first != parts.size(); first = end) {
        const bool is_put = request.copies[first].is_put != 0;
        while (end != parts.size() && (request.copies[end].is_put != 0) == is_put) {
            ++end;
        }
        copier_.copy(is_put ? copy::Direction::get : copy::Direction::put,
                     std::span(parts).subspan(first, end - first));
    }
    return reply;
}

std::vector<copy::Iov> Server::map_keys(const Request& request, Mapped& mapped, Reply& reply)
{
    std::vector<int> devices;
    for (const Grant& grant : request.grants) {
        devices.push_back(cuda::allocation_at(grant.token.span.start).device);
    }
    std::vector<copy::Iov> parts;
    parts.reserve(request.copies.size());
    for (const Request::Copy& copy : request.copies) {
        const Span own{copy.at_owner, copy.length};
        if (copy.key == Request::host_buffer) {
            importer::UnpackedRkey& buffer = link_.host_buffer();
            parts.push_back({own, buffer.bounds().start + copy.at_requester, &buffer});
            continue;
        }
        importer::RkeyHandle& rkey = mapped[{copy.key, devices[copy.grant]}];
        try {
            if (!rkey) {
                rkey = process_.importer.map(request.keys[copy.key], devices[copy.grant]);
            }
        } catch (const Error& error) {
            IPCX_LOG(diag, "a peer has to stage what this process copies for it: %s", error.what());
            reply.refused_key = copy.key;
            break;
        }
        parts.push_back({own, copy.at_requester, rkey.get()});
    }
    return parts;
}

void Server::check(const Request& request) const
{
    for (const Grant& grant : request.grants) {
        if (process_.exporter.subscribers().is_invalidated(grant.memh_id)) {
            throw Error(Status::freed, "its key has been withdrawn");
        }
    }
    std::array<Span, max_buffers> granted{};
    for (const Request::Copy& copy : request.copies) {
        const channel::AccessToken& token = request.grants[copy.grant].token;
        const Span own{copy.at_owner, copy.length};
        if (!token.span.contains(own) || !granted[copy.grant].contains(own)) {
            granted[copy.grant] = require_granted(token, own);
        }
    }
}

} // namespace ipcx::proxy
