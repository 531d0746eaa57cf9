// One thread of the stress test. It keeps a window of GPU memory for the same thread of each
// process, its own too, and works in the windows that those keep for it.
#pragma once

#include "util/span.h"
#include "gtest/transport/fixture.h"

#include <atomic>
#include <random>

namespace ipcx::test::stress {

inline constexpr int processes = 4;
inline constexpr int threads = 4;
inline constexpr int victim = processes - 1;
inline constexpr size_t largest_window = 5 * mib;

// In memory that all processes share. Whoever has moved `holder` may use the rest.
struct Window {
    enum class Holder { owner, nobody, visitor };
    enum class Mail { none, posted, received };

    std::atomic<Holder> holder{Holder::owner};
    uint64_t version;
    CUdeviceptr address;
    size_t size;
    bool is_staged;
    size_t key_size;
    std::array<uint8_t, 1024> key;

    std::atomic<Mail> mail{Mail::none}; // A tag message, to be received into the window.
    Span message;
    uint64_t tag;

    std::array<uint8_t, largest_window> model;
};

struct WorkerAddress {
    std::atomic<size_t> size{0};
    std::array<uint8_t, 2048> bytes;
};

struct Board {
    void forget_victim();

    std::atomic<bool> stop{false};
    std::atomic<bool> give_up{false};
    std::atomic<uint64_t> victims_life{0}; // Odd from just before a kill until the next start.
    std::atomic<bool> victim_is_dead{false};
    std::atomic<int> mourners{0};
    std::atomic<int> finished{0};
    std::atomic<uint64_t> bursts{0};
    std::atomic<uint64_t> remaps{0}; // Under keys that stay.
    std::atomic<uint64_t> victims_bursts{0};
    std::atomic<uint64_t> last_tag{0};
    std::array<std::atomic<bool>, processes> has_taken_every_path{};

    template <typename T>
    using EachThread = std::array<std::array<T, threads>, processes>;
    EachThread<WorkerAddress> addresses;
    EachThread<std::array<Window, processes>> windows; // By owner, thread and visitor.
};

class Actor {
public:
    Actor(Board& board, const UcpContext& context, int process, int thread, uint64_t seed);

    void run();

private:
    struct Kept {
        std::unique_ptr<Buffer> buffer;
        std::optional<Exposed> exposed;
        CUdeviceptr start = 0;
        ucs_status_ptr_t receiving = nullptr;
    };
    struct Visited {
        ucp_ep_h ep = nullptr;
        std::optional<Remote> remote; // Held on while its owner frees the memory.
        uint64_t version = 0;
    };

    size_t below(size_t limit) { return random_() % limit; }
    Span any_span(size_t room);
    bool is_dying(int peer) const { return peer == victim && board_.victims_life % 2 == 1; }
    Window& kept_for(int peer) { return board_.windows[process_][thread_][peer]; }

    void renew(int peer);
    void fill(Window& window, CUdeviceptr start);
    void remap_own_buffers();
    void visit(int peer);
    bool burst(int peer, Window& window);
    bool send(int peer, Window& window);
    void disconnect(int peer);
    void mourn();
    void serve();
    bool wait(ucs_status_ptr_t request, int peer);

    Board& board_;
    const UcpContext& context_;
    const int process_;
    const int thread_;
    std::mt19937_64 random_;
    uint64_t mourned_life_ = 0;

    Pool pool_;
    Bytes source_bytes_;
    std::unique_ptr<Buffer> source_;
    std::unique_ptr<Buffer> fetched_;
    std::array<Kept, processes> kept_;

    // Apart, because UCP would pair two workers' endpoints to each other, and close both with one.
    Worker server_;
    std::optional<Worker> client_;
    std::array<Visited, processes> visited_;
};

} // namespace ipcx::test::stress
