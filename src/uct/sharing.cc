#include "uct/sharing.h"

#include "cuda/device.h"

#include <future>

namespace ipcx::uct {

Sharing::Sharing(const SharingSettings& settings)
    : fallbacks(settings.strict), channel(channel::draw_random(), settings.channel, *this),
      exporter(channel), importer(settings.cache, channel, failed_peers, fallbacks)
{
}

void Sharing::after_free(const cuda::Allocation& allocation) noexcept
{
    exporter.after_free(allocation);
    exporter::or_memory_stays([&] {
        // The program has just waited for the context's kernels, so closing costs it nothing more.
        if (allocation.allocator == cuda::Allocator::legacy && importer.cache().has_deferred()) {
            const cuda::Context context = cuda::Context::from_handle(allocation.context);
            importer.cache().close_deferred(&context);
        }
    });
}

bool Sharing::make_room() noexcept
{
    bool was_held = proxies != nullptr && proxies->make_room();
    exporter::or_memory_stays([&] {
        const std::optional<cuda::Context> context = cuda::Context::current();
        if (!context) {
            return;
        }
        const cuda::Uuid& gpu = cuda::devices()[context->device].uuid;
        const Time deadline = Clock::now() + channel.timeout();
        std::vector<channel::Reply> replies = exporter.subscribers().announce_out_of_memory(gpu);
        const auto closed = std::make_shared<std::promise<void>>();
        const bool is_held_here = importer.cache().on_out_of_memory(
            gpu, std::make_shared<importer::Acknowledgement>([closed] { closed->set_value(); }));
        closed->get_future().wait_until(deadline);
        exporter::Subscribers::wait_for(replies, deadline);
        was_held = was_held || is_held_here || !replies.empty();
    });
    return was_held;
}

void Sharing::prepare_exit(bool in_good_order) noexcept
{
    exiting_ = true;
    channel.prepare_exit(in_good_order);
    exporter.prepare_exit();
    importer.cache().prepare_exit();
}

void Sharing::on_message(const std::shared_ptr<channel::Connection>& connection,
                         channel::Message& message)
{
    if (connection->is_outgoing()) {
        importer.cache().on_notice(connection, message);
        return;
    }
    exporter.on_request(connection, message);
    if (message.header.type == channel::Type::open_proxy && proxies != nullptr &&
        exporter.has_made(message.header.token)) {
        proxies->serve(connection, std::move(message.descriptors));
    }
}

void Sharing::on_end(const channel::Connection& connection, channel::Ending ending)
{
    exporter.subscribers().forget(connection);
    const std::optional<channel::Identity> peer = connection.peer();
    if (!peer || exiting_) {
        return;
    }
    if (ending == channel::Ending::refused) {
        if (connection.is_outgoing()) {
            importer.cache().on_connection_lost(*peer);
        }
        return;
    }
    if (ending == channel::Ending::died) {
        failed_peers.record(*peer);
    }
    if (ending == channel::Ending::died || connection.is_outgoing()) {
        importer.cache().on_exporter_ended(*peer);
    }
}

} // namespace ipcx::uct
