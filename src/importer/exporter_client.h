// An importer's requests to the exporter of one key.
#pragma once

#include "channel/channel.h"
#include "rkey/packed_rkey.h"

namespace ipcx::importer {

// While it lives, the exporter reports the free of these chunks. For one thread at a time.
class Subscription {
public:
    enum class Confirmation : uint8_t { wanted, not_wanted };

    // Without a connection it does nothing. Does not wait for the exporter.
    Subscription(std::shared_ptr<channel::Connection> exporter, const PackedRkey& key,
                 std::vector<Chunk> chunks, Confirmation confirmation = Confirmation::wanted);
    Subscription(const Subscription&) = delete;
    Subscription& operator=(const Subscription&) = delete;
    ~Subscription();

    // Waits for the exporter's word that the chunks are still there, and throws if they are not.
    // If the exporter cannot say, a notice follows once it can.
    void confirm(Duration timeout);

private:
    [[nodiscard]] channel::Message message_for(channel::Type type, size_t first_chunk) const;
    void cancel() noexcept;

    std::shared_ptr<channel::Connection> exporter_;
    channel::AccessToken token_;
    std::vector<Chunk> chunks_;
    size_t requested_ = 0;
    std::vector<channel::Reply> replies_;
};

// An exporter keeps a connection, and its death is known, only once it has been shown a key. This
// shows the id of a key's registration, and does not wait for the reply.
void greet(channel::Connection& exporter, uint64_t registration);

// Lives for one import, on its thread. Each request waits at most the channel's time limit, and
// throws if it fails.
class ExporterClient {
public:
    // An exporter that cannot be reached is no error until a request needs it.
    ExporterClient(channel::Channel& channel, const PackedRkey& key,
                   const std::atomic<bool>& is_stopped);

    [[nodiscard]] const std::shared_ptr<channel::Connection>& connection() const
    {
        return exporter_;
    }
    [[nodiscard]] bool is_out_of_reach() const
    {
        return unreachable_ && unreachable_->status() == Status::no_channel;
    }

    // Checked against the key.
    std::vector<Chunk> chunks();

    // Handles for the first one or more of `chunks`.
    std::vector<cuda::Shareable> export_chunks(std::span<const Chunk> chunks);
    cuda::Shareable export_pool();

    // These two are for a standing key. The second gives a key for each run of chunks that now lies
    // in its range, in the order of addresses.
    Descriptor share_generations();
    std::vector<PackedRkey> describe_runs();

private:
    channel::Message call(channel::Message request);
    std::vector<cuda::Shareable> request_handles(channel::Type type, std::span<const Chunk> chunks);

    const PackedRkey& key_;
    const std::atomic<bool>& is_stopped_;
    Duration timeout_;
    std::shared_ptr<channel::Connection> exporter_;
    std::optional<Error> unreachable_;
};

} // namespace ipcx::importer
