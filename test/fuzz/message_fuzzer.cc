// Decodes a datagram, and has an owner on simcuda serve it. No caller may get a handle without the
// secret, or for memory outside its grant.
#include "cuda/device.h"
#include "exporter/requests.h"
#include "fuzz/require.h"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

namespace {

using namespace ipcx;
using channel::Message;

constexpr size_t chunk_size = size_t{2} << 20;
constexpr size_t chunk_count = 4;
constexpr uint64_t user_mapping = 0x5ec2e7; // Of the chunks, and of a gap behind them.

bool is_about_range(const channel::Header& header)
{
    return header.type == channel::Type::share_generations ||
           header.type == channel::Type::describe_run;
}

struct Owner {
    Owner()
    {
        CUcontext context = nullptr;
        FUZZ_REQUIRE(!cuda::devices().empty() &&
                     cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS &&
                     cuCtxSetCurrent(context) == CUDA_SUCCESS);

        CUdeviceptr range = 0;
        CUmemAllocationProp chunk{};
        chunk.type = CU_MEM_ALLOCATION_TYPE_PINNED;
        chunk.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
        chunk.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        FUZZ_REQUIRE(cuMemAddressReserve(&range, (chunk_count + 1) * chunk_size, 0, 0, 0) ==
                     CUDA_SUCCESS);
        for (size_t i = 0; i < chunk_count; ++i) {
            CUmemGenericAllocationHandle handle = 0;
            FUZZ_REQUIRE(cuMemCreate(&handle, chunk_size, &chunk, 0) == CUDA_SUCCESS &&
                         cuMemMap(range + i * chunk_size, chunk_size, 0, handle, 0) ==
                             CUDA_SUCCESS);
            add(range + i * chunk_size);
        }

        vmm_ranges.expect_every_unmap();
        vmm_ranges.add(user_mapping, {range, (chunk_count + 1) * chunk_size});

        CUmemPoolProps properties{};
        properties.allocType = chunk.type;
        properties.location = chunk.location;
        properties.handleTypes = chunk.requestedHandleTypes;
        CUmemoryPool pool = nullptr;
        CUdeviceptr pooled = 0;
        CUdeviceptr legacy = 0;
        FUZZ_REQUIRE(cuMemPoolCreate(&pool, &properties) == CUDA_SUCCESS &&
                     cuMemAllocFromPoolAsync(&pooled, chunk_size, pool, nullptr) == CUDA_SUCCESS &&
                     cuMemAlloc(&legacy, chunk_size) == CUDA_SUCCESS);
        add(pooled);
        add(legacy);
    }

    void add(uint64_t address)
    {
        const cuda::Allocation allocation = cuda::allocation_at(address);
        chunks.push_back({allocation.span, allocation.id});
    }

    // A fuzzer cannot guess addresses or a secret, so an even number stands for a real one.
    void make_plausible(Message& request) const
    {
        const auto is_even = [](uint64_t number) { return number % 2 == 0; };
        const auto item_for = [&](uint64_t number) { return chunks[number / 2 % chunks.size()]; };
        channel::Header& header = request.header;
        channel::AccessToken& token = header.token;
        if (is_even(header.value)) {
            header.value =
                is_about_range(header) ? user_mapping : item_for(header.value).span.start;
        }
        if (is_even(header.gpu[0])) {
            header.gpu = cuda::devices().front().uuid;
        }
        if (is_even(token.span.start)) {
            token.span = {item_for(token.span.start).span.start,
                          (1 + token.span.length % chunk_count) * chunk_size};
        }
        for (channel::Chunk& chunk : request.chunks) {
            chunk = is_even(chunk.span.start) ? item_for(chunk.span.start) : chunk;
        }
        if (is_even(token.mac)) {
            token.mac = mac_for(token, credentials.secret);
        }
    }

    exporter::Credentials credentials;
    exporter::VmmRanges vmm_ranges{credentials};
    std::vector<channel::Chunk> chunks;
};

// With the version and the counts that its length calls for.
std::vector<std::byte> well_framed(std::span<const std::byte> bytes)
{
    std::vector<std::byte> framed(bytes.begin(), bytes.end());
    framed.resize(std::max(framed.size(), sizeof(channel::Header)));
    channel::Header header;
    std::memcpy(&header, framed.data(), sizeof(header));
    header.version = channel::protocol_version;
    header.result = channel::Result::ok;
    header.chunk_count = (framed.size() - sizeof(header)) / sizeof(channel::Chunk);
    header.fabric_count = 0;
    header.key_size = 0;
    std::memcpy(framed.data(), &header, sizeof(header));
    framed.resize(sizeof(header) + header.chunk_count * sizeof(channel::Chunk));
    return framed;
}

std::optional<Message> decode_exactly(std::span<const std::byte> bytes)
{
    channel::Refusal refusal{};
    std::optional<Message> message = channel::decode(bytes, refusal);
    FUZZ_REQUIRE(!message || std::ranges::equal(encode(*message), bytes));
    return message;
}

void check_range_answer(const Message& request, const Message& answer, size_t descriptors)
{
    FUZZ_REQUIRE(request.header.value == user_mapping || (answer.key.empty() && descriptors == 0));
    if (FallbackReason why_not{}; !answer.key.empty()) {
        const std::optional<PackedRkey> key = read_key(answer.key.data(), why_not);
        FUZZ_REQUIRE(key && request.chunks.front().span.contains(key->bounds));
    }
}

void check_answers(const Descriptor& caller, const Message& request, bool has_secret)
{
    const channel::AccessToken& token = request.header.token;
    static std::array<std::byte, channel::max_message_size> storage;
    for (;;) {
        std::span<std::byte> bytes = storage;
        std::vector<Descriptor> descriptors;
        if (channel::receive_datagram(caller, bytes, descriptors) != channel::Io::done) {
            return;
        }
        channel::Refusal refusal{};
        const std::optional<Message> answer = channel::decode(bytes, refusal);
        FUZZ_REQUIRE(answer.has_value());
        if (is_about_range(request.header)) {
            check_range_answer(request, *answer, descriptors.size());
            continue;
        }
        FUZZ_REQUIRE(has_secret || answer->header.type == channel::Type::refused);
        FUZZ_REQUIRE(descriptors.size() + answer->fabric_handles.size() <= answer->chunks.size());
        if (answer->header.type == channel::Type::reply) {
            FUZZ_REQUIRE(std::ranges::all_of(answer->chunks, [&](const channel::Chunk& chunk) {
                return token.span.contains(chunk.span) && chunk.buffer_id <= token.newest;
            }));
        }
    }
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size)
{
    static Owner owner;
    const std::span<const std::byte> bytes = std::as_bytes(std::span(data, size));
    std::optional<Message> request = decode_exactly(bytes);
    if (!request) {
        request = decode_exactly(well_framed(bytes));
    }
    if (!request) {
        return 0;
    }

    owner.make_plausible(*request);
    std::array<int, 2> ends{};
    FUZZ_REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0);
    const Descriptor caller(ends[0]);
    const auto importer = std::make_shared<channel::Connection>(
        Descriptor(ends[1]), -1, -1, owner.credentials.identity, std::nullopt);
    exporter::Subscribers subscribers(Duration::zero());
    subscribers.record(owner.chunks.back(), HandleType::legacy, {});
    serve_request(owner.credentials, subscribers, owner.vmm_ranges, importer, *request);
    subscribers.announce_free(owner.chunks.front(), false);
    subscribers.announce_free(owner.chunks.back(), false);

    const channel::AccessToken& token = request->header.token;
    check_answers(caller, *request, token.mac == mac_for(token, owner.credentials.secret));
    return 0;
}
