#include "channel/message.h"

#include "util/bytes.h"

#include <algorithm>
#include <type_traits>

namespace ipcx::channel {
namespace {

static_assert(std::has_unique_object_representations_v<Header>, "padding would leak stack bytes");

size_t size_of(const Header& header)
{
    return sizeof(Header) + header.chunk_count * sizeof(Chunk) +
           header.fabric_count * sizeof(cuda::Blob) + header.key_size;
}

} // namespace

std::vector<std::byte> encode(const Message& message)
{
    Header header = message.header;
    header.chunk_count = static_cast<uint16_t>(message.chunks.size());
    header.fabric_count = static_cast<uint16_t>(message.fabric_handles.size());
    header.key_size = static_cast<uint8_t>(message.key.size());

    std::vector<std::byte> bytes;
    bytes.reserve(size_of(header));
    append<Header>(bytes, {&header, 1});
    append<Chunk>(bytes, message.chunks);
    append<cuda::Blob>(bytes, message.fabric_handles);
    append<std::byte>(bytes, message.key);
    return bytes;
}

std::optional<Message> decode(std::span<const std::byte> bytes, Refusal& refusal)
{
    if (!bytes.empty() && bytes.front() != std::byte{protocol_version}) {
        refusal = Refusal::other_version;
        return std::nullopt;
    }
    refusal = Refusal::garbled;
    const size_t size = bytes.size();
    if (size < sizeof(Header)) {
        return std::nullopt;
    }

    Message message;
    const Header& header = message.header;
    take<Header>(bytes, {&message.header, 1});
    if (header.type > Type::refused || header.result > Result::failed ||
        header.chunk_count > max_chunks_in_message || header.fabric_count > max_handles ||
        size != size_of(header) || header.token.span.wraps()) {
        return std::nullopt;
    }
    message.chunks.resize(header.chunk_count);
    message.fabric_handles.resize(header.fabric_count);
    message.key.resize(header.key_size);
    take<Chunk>(bytes, message.chunks);
    take<cuda::Blob>(bytes, message.fabric_handles);
    take<std::byte>(bytes, message.key);
    if (std::ranges::any_of(message.chunks, [](const Chunk& chunk) {
            return chunk.span.length == 0 || chunk.span.wraps();
        })) {
        return std::nullopt;
    }
    return message;
}

const char* describe(Refusal refusal)
{
    switch (refusal) {
    case Refusal::other_version:
        return "the two processes run different versions of ipcx";
    case Refusal::other_user:
        return "the two processes run as different users";
    case Refusal::wrong_mac:
        return "the key's secret is wrong";
    case Refusal::overloaded:
        return "one side ran out of memory or time";
    case Refusal::garbled:
        break;
    }
    return "a message was garbled";
}

} // namespace ipcx::channel
