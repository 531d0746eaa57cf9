#include "proxy/message.h"

#include "util/bytes.h"

namespace ipcx::proxy {
namespace {

using Counts = std::array<uint32_t, 3>;

static_assert(std::has_unique_object_representations_v<Request::Copy> &&
                  std::has_unique_object_representations_v<Grant>,
              "padding would leak stack bytes");

} // namespace

std::vector<std::byte> encode(const Request& request)
{
    const Counts counts{static_cast<uint32_t>(request.grants.size()),
                        static_cast<uint32_t>(request.keys.size()),
                        static_cast<uint32_t>(request.copies.size())};
    std::vector<std::byte> bytes;
    append<uint32_t>(bytes, counts);
    append<Grant>(bytes, request.grants);
    append<PackedRkey>(bytes, request.keys);
    append<Request::Copy>(bytes, request.copies);
    return bytes;
}

std::optional<Request> decode(std::span<const std::byte> bytes)
{
    Counts counts{};
    if (bytes.size() < sizeof(counts)) {
        return std::nullopt;
    }
    take<uint32_t>(bytes, counts);
    const auto [grants, keys, copies] = counts;
    if (grants > max_buffers || keys > max_buffers || copies > max_copies ||
        bytes.size() !=
            grants * sizeof(Grant) + keys * sizeof(PackedRkey) + copies * sizeof(Request::Copy)) {
        return std::nullopt;
    }
    Request request{std::vector<Grant>(grants), std::vector<PackedRkey>(keys),
                    std::vector<Request::Copy>(copies)};
    take<Grant>(bytes, request.grants);
    take<PackedRkey>(bytes, request.keys);
    take<Request::Copy>(bytes, request.copies);

    const auto is_sound = [](const PackedRkey& key) {
        FallbackReason why_not{};
        return read_key(&key, why_not).has_value();
    };
    const auto is_listed = [&](const Request::Copy& copy) {
        return copy.length != 0 && copy.grant < request.grants.size() &&
               (copy.key < request.keys.size() || copy.key == Request::host_buffer);
    };
    if (!std::ranges::all_of(request.keys, is_sound) ||
        !std::ranges::all_of(request.copies, is_listed)) {
        return std::nullopt;
    }
    return request;
}

} // namespace ipcx::proxy
