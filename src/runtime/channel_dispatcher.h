// Joins the exporter and the importer, which know nothing of each other, to one control channel.
//
// The exporter makes this process's memory available to peers, and the importer maps the peers'
// memory. When this process cannot map a peer's memory, the proxies ask that peer to make the copy.
// They also make the copies that peers ask of this process. The control channel carries ipcx's own
// messages between processes.
#pragma once

#include "exporter/exporter.h"
#include "importer/importer.h"
#include "proxy/proxies.h"

namespace ipcx {

struct DispatcherSettings {
    channel::ChannelSettings channel;
    importer::CacheSettings cache;
    bool strict = false; // Whether each buffer that cannot be mapped is logged as an error.
};

// Hands each message of the control channel to the exporter, the importer or the proxies, and does
// the jobs that need more than one of those. A ChannelDispatcher is the part of the runtime that
// needs no UCX. It owns the channel. Peers address the channel by an identity, which is new for
// each ChannelDispatcher and so for each time that UCX opens. Any thread may use a
// ChannelDispatcher.
class ChannelDispatcher final : private channel::ChannelHandler {
public:
    explicit ChannelDispatcher(const DispatcherSettings& settings);
    ChannelDispatcher(const ChannelDispatcher&) = delete;
    ChannelDispatcher& operator=(const ChannelDispatcher&) = delete;
    ~ChannelDispatcher() { channel.stop(); }

    // To be called when the program's cuMemFree has returned. It tells the allocation's importers.
    void after_free(const cuda::Allocation& allocation) noexcept;

    // To be called when the driver has refused the program `length` bytes on `device`, which is
    // cuda::no_device for the current GPU. The call frees the proxies' idle GPU buffers. If
    // `length` bytes would be free once importers gave up the freed memory that they still map, the
    // call also has those mappings closed, and waits for that up to ChannelSettings::timeout. It
    // returns whether the allocation is worth another try.
    bool make_room(int device, uint64_t length) noexcept;

    // Keeps the background threads out of the driver, which is about to shut down.
    // `in_good_order` says that the process exits with status 0, so that its peers report no death.
    void prepare_exit(bool in_good_order) noexcept;

    Fallbacks fallbacks;
    channel::FailedPeers failed_peers;
    channel::Channel channel;
    exporter::Exporter exporter;
    importer::Importer importer;
    proxy::Proxies* proxies = nullptr; // The runtime sets this before any key is packed.

private:
    importer::OwnMemory find_own(const PackedRkey& key);

    Time before_sleep(Time now) noexcept override { return exporter.look_for_frees(now); }
    void on_message(const std::shared_ptr<channel::Connection>& connection,
                    channel::Message& message) override;
    void on_end(const channel::Connection& connection, channel::Ending ending) override;

    std::atomic<bool> exiting_{false};
};

} // namespace ipcx
