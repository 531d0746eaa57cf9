// Whatever a requester writes into its mailbox, the owner answers, and touches only the memory that
// it has registered.
#include "cuda/device.h"
#include "fuzz/require.h"
#include "proxy/server.h"

#include <cstring>

namespace {

using namespace ipcx;

class NoPeers final : public channel::ChannelHandler {
    void on_message(const std::shared_ptr<channel::Connection>& /*connection*/,
                    channel::Message& /*message*/) override
    {
    }
    void on_end(const channel::Connection& /*connection*/, channel::Ending /*ending*/) override {}
};

// The middle third of its memory is registered, under the id 1.
struct Owner {
    static constexpr size_t third = 256;

    Owner()
    {
        cuda::devices();
        exporter.registrations().allow(1, {.span = {start() + third, third}});
    }

    [[nodiscard]] uint64_t start() const { return reinterpret_cast<uintptr_t>(memory.data()); }

    std::vector<uint8_t> memory = std::vector<uint8_t>(3 * third);
    NoPeers handler;
    channel::Channel channel{channel::draw_random(), {}, handler};
    channel::FailedPeers failed_peers;
    Fallbacks fallbacks{false};
    exporter::Exporter exporter{channel};
    importer::Importer importer{{}, channel, failed_peers, fallbacks, {}};
    copy::Contexts contexts;
    const proxy::ProxyDependencies process{channel, exporter, importer, contexts, {}};
    cuda::FreeGate gate;
    const Descriptor descriptor = proxy::Mailbox::create();
    const proxy::Mailbox mailbox{descriptor};
    proxy::Server server{process, gate, descriptor};
};

// Moves the first bytes of `input` into `part` of the mailbox.
template <typename Part>
void fill(Part& part, std::span<const uint8_t>& input)
{
    const size_t length = std::min(sizeof(part), input.size());
    std::memset(static_cast<void*>(&part), 0, sizeof(part));
    std::copy_n(input.data(), length, reinterpret_cast<uint8_t*>(&part));
    input = input.subspan(length);
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size)
{
    static Owner& owner = *new Owner;
    proxy::MailboxLayout& mailbox = *owner.mailbox;
    std::span input(data, size);
    fill(mailbox.header, input);
    for (proxy::RequestedCopy& copy : std::span(mailbox.copies).first(4)) {
        fill(copy, input);
        copy.at_owner += owner.start(); // No fuzzer would find the address.
    }
    fill(mailbox.slot_key, input);
    std::fill_n(mailbox.staging.begin(), Owner::third, std::byte{1});

    const uint32_t number = ++mailbox.asked;
    FUZZ_REQUIRE(owner.server.advance(proxy::Server::Effort::all));
    FUZZ_REQUIRE(mailbox.answered == number);
    FUZZ_REQUIRE(mailbox.answer.copies_made <= mailbox.header.copy_count);
    for (size_t i = 0; i < Owner::third; ++i) {
        FUZZ_REQUIRE(owner.memory[i] == 0 && owner.memory[2 * Owner::third + i] == 0);
    }
    return 0;
}
