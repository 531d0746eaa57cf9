// Joins the exporter and the importer, which know nothing of each other, to one control channel.
#pragma once

#include "exporter/exporter.h"
#include "importer/importer.h"
#include "proxy/proxies.h"

namespace ipcx::uct {

struct DispatcherSettings {
    channel::ChannelSettings channel;
    importer::CacheSettings cache;
    bool strict = false;
};

// The part of the runtime that needs no UCX. It owns the channel, and draws a new identity each
// time that UCX opens. For any thread.
class ChannelDispatcher final : private channel::ChannelHandler {
public:
    explicit ChannelDispatcher(const DispatcherSettings& settings);
    ChannelDispatcher(const ChannelDispatcher&) = delete;
    ChannelDispatcher& operator=(const ChannelDispatcher&) = delete;
    ~ChannelDispatcher() { channel.stop(); }

    // After the program's cuMemFree.
    void after_free(const cuda::Allocation& allocation) noexcept;

    // The driver has refused the program so many bytes of a GPU, or with `no_device` of the current
    // one. If the freed memory that importers still map would make the difference, this has it
    // closed, and waits for that up to the time limit. Returns whether the allocation is worth
    // another try.
    bool make_room(int device, uint64_t length) noexcept;

    // Keeps the background threads out of the driver, which is about to shut down.
    void prepare_exit(bool in_good_order) noexcept;

    Fallbacks fallbacks;
    channel::FailedPeers failed_peers;
    channel::Channel channel;
    exporter::Exporter exporter;
    importer::Importer importer;
    proxy::Proxies* proxies = nullptr; // Set before the first key is packed.

private:
    importer::OwnMemory find_own(const PackedRkey& key);

    Time before_sleep(Time now) noexcept override { return exporter.look_for_frees(now); }
    void on_message(const std::shared_ptr<channel::Connection>& connection,
                    channel::Message& message) override;
    void on_end(const channel::Connection& connection, channel::Ending ending) override;

    std::atomic<bool> exiting_{false};
};

} // namespace ipcx::uct
