// The requests that an importer sends, over the control channel, to the exporter of one key.
#pragma once

#include "channel/channel.h"
#include "rkey/packed_rkey.h"

namespace ipcx::importer {

// Has an exporter send a notice when it frees any of certain chunks, for as long as this object
// lives. Only one thread at a time may use it.
class Subscription {
public:
    // Whether the exporter is asked to reply, so that `confirm` has something to wait for.
    enum class Confirmation : uint8_t { wanted, not_wanted };

    // Sends the request, and does not wait for the exporter. If `exporter` is null, the
    // subscription does nothing.
    Subscription(std::shared_ptr<channel::Connection> exporter, const PackedRkey& key,
                 std::vector<Chunk> chunks, Confirmation confirmation = Confirmation::wanted);
    Subscription(const Subscription&) = delete;
    Subscription& operator=(const Subscription&) = delete;
    ~Subscription();

    // Waits for the exporter to confirm that the chunks are still allocated. Throws if they have
    // been freed or the exporter has ended. An exporter that cannot answer in time is no error: if
    // the chunks are gone, it sends a notice once it can.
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

// Shows an exporter the id of a key's registration, and does not wait for the reply. An exporter
// keeps a connection only once it has been shown a key, and only then does this process learn of
// the exporter's death.
void greet(channel::Connection& exporter, uint64_t registration);

// Asks a key's exporter for what an import needs and the key does not hold. A client lives for one
// import, on the importing thread. Each request waits at most the channel's time limit, and throws
// if it fails.
class ExporterClient {
public:
    // Connects to the exporter. An exporter that cannot be reached is no error until a request
    // needs it. Requests fail once `is_stopped` is set.
    ExporterClient(channel::Channel& channel, const PackedRkey& key,
                   const std::atomic<bool>& is_stopped);

    // Returns the connection to the exporter, or null if connecting has failed.
    [[nodiscard]] const std::shared_ptr<channel::Connection>& connection() const
    {
        return exporter_;
    }

    // Returns whether connecting has failed because the exporter's control channel cannot be
    // reached, rather than for another reason such as the exporter's end.
    [[nodiscard]] bool is_out_of_reach() const
    {
        return unreachable_ && unreachable_->status() == Status::no_channel;
    }

    // Shows the exporter that this process holds the key, and waits for no answer. Returns false if
    // connecting has failed.
    bool greet();

    // Returns the chunks that the key was packed for. If there are several, the exporter lists
    // them, and the list is checked against the key's digest, which is a hash of its chunks.
    std::vector<Chunk> chunks();

    // Returns shareable handles for the first of `chunks`: for at least one, but maybe not for all.
    std::vector<cuda::Shareable> export_chunks(std::span<const Chunk> chunks);

    // Returns a shareable handle for the memory pool that holds the key's allocation.
    cuda::Shareable export_pool();

    // Returns the descriptor of the shared memory in which the exporter of a standing key keeps its
    // generations.
    Descriptor share_generations();

    // Returns a key for each run of chunks that now lies in the range of a standing key, in the
    // order of their addresses.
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
