// Decodes a datagram, and has an owner on simcuda serve it. No caller may get a handle without the
// secret, or for memory outside its grant.
#include "cuda/device.h"
#include "fuzz/require.h"
#include "memory/exports.h"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

namespace {

using namespace ipcx;
using peer::Message;

constexpr size_t chunk_size = size_t{2} << 20;
constexpr size_t chunk_count = 4;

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
        FUZZ_REQUIRE(cuMemAddressReserve(&range, chunk_count * chunk_size, 0, 0, 0) ==
                     CUDA_SUCCESS);
        for (size_t i = 0; i < chunk_count; ++i) {
            CUmemGenericAllocationHandle handle = 0;
            FUZZ_REQUIRE(cuMemCreate(&handle, chunk_size, &chunk, 0) == CUDA_SUCCESS &&
                         cuMemMap(range + i * chunk_size, chunk_size, 0, handle, 0) ==
                             CUDA_SUCCESS);
            add(range + i * chunk_size);
        }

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
        items.push_back({allocation.span, allocation.id});
    }

    // A fuzzer cannot guess addresses or a secret, so an even number stands for a real one.
    void make_plausible(Message& request) const
    {
        const auto is_even = [](uint64_t number) { return number % 2 == 0; };
        const auto item_for = [&](uint64_t number) { return items[number / 2 % items.size()]; };
        peer::Header& header = request.header;
        peer::Grant& grant = header.grant;
        if (is_even(header.value)) {
            header.value = item_for(header.value).span.start;
        }
        if (is_even(header.gpu[0])) {
            header.gpu = cuda::devices().front().uuid;
        }
        if (is_even(grant.span.start)) {
            grant.span = {item_for(grant.span.start).span.start,
                          (1 + grant.span.length % chunk_count) * chunk_size};
        }
        for (peer::Item& item : request.items) {
            item = is_even(item.span.start) ? item_for(item.span.start) : item;
        }
        if (is_even(grant.secret)) {
            grant.secret = memory::secret_for(grant, credentials.secret);
        }
    }

    memory::Credentials credentials;
    std::vector<peer::Item> items;
};

// With the version and the counts that its length calls for.
std::vector<std::byte> well_framed(std::span<const std::byte> bytes)
{
    std::vector<std::byte> framed(bytes.begin(), bytes.end());
    framed.resize(std::max(framed.size(), sizeof(peer::Header)));
    peer::Header header;
    std::memcpy(&header, framed.data(), sizeof(header));
    header.version = peer::protocol_version;
    header.answer = peer::Answer::ok;
    header.item_count = (framed.size() - sizeof(header)) / sizeof(peer::Item);
    header.fabric_count = 0;
    std::memcpy(framed.data(), &header, sizeof(header));
    framed.resize(sizeof(header) + header.item_count * sizeof(peer::Item));
    return framed;
}

std::optional<Message> decode_exactly(std::span<const std::byte> bytes)
{
    peer::Refusal refusal{};
    std::optional<Message> message = peer::decode(bytes, refusal);
    FUZZ_REQUIRE(!message || std::ranges::equal(encode(*message), bytes));
    return message;
}

void check_answers(const Descriptor& caller, const peer::Grant& grant, bool has_secret)
{
    static std::array<std::byte, peer::max_message_size> storage;
    for (;;) {
        std::span<std::byte> bytes = storage;
        std::vector<Descriptor> descriptors;
        if (peer::receive_datagram(caller, bytes, descriptors) != peer::Io::done) {
            return;
        }
        peer::Refusal refusal{};
        const std::optional<Message> answer = peer::decode(bytes, refusal);
        FUZZ_REQUIRE(answer.has_value());
        FUZZ_REQUIRE(has_secret || answer->header.type == peer::Type::refused);
        FUZZ_REQUIRE(descriptors.size() + answer->fabric_handles.size() <= answer->items.size());
        if (answer->header.type == peer::Type::reply) {
            FUZZ_REQUIRE(std::ranges::all_of(answer->items, [&](const peer::Item& item) {
                return grant.span.contains(item.span) && item.id <= grant.newest;
            }));
        }
    }
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size)
{
    static const Owner owner;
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
    const auto importer = std::make_shared<peer::Connection>(
        Descriptor(ends[1]), -1, -1, owner.credentials.identity, std::nullopt);
    memory::Watchers watchers(Duration::zero());
    watchers.record(owner.items.back(), memory::Kind::legacy, {});
    serve_request(owner.credentials, watchers, importer, *request);
    watchers.announce_free(owner.items.front(), false);
    watchers.announce_free(owner.items.back(), false);

    const peer::Grant& grant = request->header.grant;
    check_answers(caller, grant,
                  grant.secret == memory::secret_for(grant, owner.credentials.secret));
    return 0;
}
