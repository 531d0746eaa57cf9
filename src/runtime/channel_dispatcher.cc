#include "runtime/channel_dispatcher.h"

#include "cuda/device.h"

#include <future>

namespace ipcx {

ChannelDispatcher::ChannelDispatcher(const DispatcherSettings& settings)
    : fallbacks(settings.strict), channel(channel::draw_random(), settings.channel, *this),
      exporter(channel), importer(settings.cache, channel, failed_peers, fallbacks,
                                  [this](const PackedRkey& key) { return find_own(key); })
{
}

importer::OwnMemory ChannelDispatcher::find_own(const PackedRkey& key)
{
    return {key.token.newest != unknown_newest
                ? key.token.newest
                : exporter.registrations().allowance_for({key.memh_id, unknown_newest}).newest,
            exporter.vmm_ranges().find(key.user_mapping())};
}

void ChannelDispatcher::after_free(const cuda::Allocation& allocation) noexcept
{
    exporter.after_free(allocation);
    exporter::log_and_ignore([&] {
        if (allocation.allocator == cuda::Allocator::legacy &&
            exporter.subscribers().freed_bytes_on(cuda::devices().at(allocation.device).uuid) >=
                least_large_allocation) {
            cuda::request(cuda::Patch::chunk_creation);
        }
        // The program has just waited for the context's kernels, so closing costs it nothing more.
        if (allocation.allocator == cuda::Allocator::legacy && importer.cache().has_deferred()) {
            const cuda::Context context = cuda::Context::from_handle(allocation.context);
            importer.cache().close_deferred(&context);
        }
    });
}

bool ChannelDispatcher::make_room(int device, uint64_t length) noexcept
{
    if (exiting_) {
        return false;
    }
    bool was_held = proxies != nullptr && proxies->make_room();
    exporter::log_and_ignore([&] {
        const std::optional<cuda::Context> context =
            device == cuda::no_device ? cuda::Context::current() : cuda::Context::on_device(device);
        if (!context) {
            return;
        }
        const cuda::Uuid& gpu = cuda::devices()[context->device].uuid;
        const uint64_t held =
            exporter.subscribers().freed_bytes_on(gpu) + importer.cache().freed_bytes_on(gpu);
        // Closing stalls the importers, and a program may well ask for too much to learn the limit.
        if (held == 0 || held + cuda::free_memory_of(*context) < length) {
            return;
        }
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

void ChannelDispatcher::prepare_exit(bool in_good_order) noexcept
{
    exiting_ = true;
    channel.prepare_exit(in_good_order);
    exporter.prepare_exit();
    importer.cache().prepare_exit();
}

void ChannelDispatcher::on_message(const std::shared_ptr<channel::Connection>& connection,
                                   channel::Message& message)
{
    if (connection->is_outgoing()) {
        importer.cache().on_notice(connection, message);
        return;
    }
    const channel::Type type = message.header.type;
    if (proxies != nullptr &&
        (type == channel::Type::open_proxy || type == channel::Type::wake_proxy)) {
        proxies->on_message(*connection, message);
    } else {
        exporter.on_request(connection, message);
    }
}

void ChannelDispatcher::on_end(const channel::Connection& connection, channel::Ending ending)
{
    exporter.subscribers().forget(connection);
    if (proxies != nullptr && !exiting_) {
        proxies->on_end(connection);
    }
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

} // namespace ipcx
