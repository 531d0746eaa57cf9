#include "gtest/transport/stress_actor.h"

#include <algorithm>

namespace ipcx::test::stress {
namespace {

using Holder = Window::Holder;
using Mail = Window::Mail;

constexpr NodeOptions with_error_handling{.error_handling = true};
constexpr size_t chunk = 2 * mib;

bool take(Window& window, Holder taker)
{
    Holder free = Holder::nobody;
    return window.holder.compare_exchange_strong(free, taker);
}

// Returns whether it is VMM memory. The new chunk's bytes are undefined.
bool replace_a_chunk(Buffer* buffer, size_t any_number)
{
    auto* const range = dynamic_cast<VmmBuffer*>(buffer);
    if (range != nullptr) {
        const size_t index = any_number % range->chunks().size();
        range->unmap_chunk(index);
        range->map_chunk(index);
    }
    return range != nullptr;
}

Memory local_kind(int process, int place, int turn)
{
    if (process != 0 && place == 0) {
        return process == 1 ? Memory::pinned : Memory::default_pool;
    }
    return shareable_kinds[turn % shareable_kinds.size()];
}

} // namespace

void Board::forget_victim()
{
    for (int thread = 0; thread < threads; ++thread) {
        addresses[victim][thread].size = 0;
        for (Window& window : windows[victim][thread]) {
            window.holder = Holder::owner;
            window.mail = Mail::none;
        }
    }
    mourners = 0;
    victim_is_dead = false;
    ++victims_life;
}

Actor::Actor(Board& board, const UcpContext& context, int process, int thread, uint64_t seed)
    : board_(board), context_(context), process_(process), thread_(thread),
      random_((seed * processes + process) * threads + thread),
      source_bytes_(random_bytes(largest_window, random_())),
      source_(allocate(local_kind(process, thread, thread), largest_window)),
      fetched_(allocate(local_kind(process, thread / 2, thread + process), largest_window)),
      server_(context, with_error_handling), client_(std::in_place, context, with_error_handling)
{
    write_device(source_->address(), source_bytes_);
    const Bytes address = server_.address();
    WorkerAddress& published = board.addresses[process][thread];
    std::ranges::copy(address, published.bytes.begin());
    published.size = address.size();
}

void Actor::run()
{
    while (!board_.stop && !board_.give_up) {
        serve();
        mourn();
        const int peer = static_cast<int>(below(processes));
        const size_t action = below(100);
        if (is_dying(peer)) {
            continue;
        }
        if (!kept_[peer].buffer || action < 25) {
            renew(peer);
        } else if (action < 94) {
            visit(peer);
        } else if (action < 96) {
            remap_own_buffers();
        } else if (action < 99) {
            disconnect(peer);
        } else {
            for (int other = 0; other < processes; ++other) {
                disconnect(other);
            }
            client_.emplace(context_, with_error_handling);
        }
    }
    for (int peer = 0; peer < processes; ++peer) {
        disconnect(peer);
    }
    ++board_.finished;
    while (board_.finished < victim * threads && !board_.give_up) {
        serve();
    }
}

Span Actor::any_span(size_t room)
{
    const size_t length =
        below(8) == 0 ? room - below(room / 8 + 1) : 1 + below(std::min(room, 20 * kib));
    return {below(room - length + 1), length};
}

// Checks the window's bytes, and puts other memory in its place.
void Actor::renew(int peer)
{
    Window& window = kept_for(peer);
    Kept& kept = kept_[peer];
    if (kept.buffer) {
        if (!take(window, Holder::owner)) {
            return;
        }
        EXPECT_TRUE(same_bytes(read_device(kept.start, window.size),
                               std::span(window.model).first(window.size)));
    }

    // The visitor goes on with the key that it has.
    if (below(2) == 0 && replace_a_chunk(kept.buffer.get(), random_())) {
        fill(window, kept.start);
        ++board_.remaps;
        window.holder = Holder::nobody;
        return;
    }

    kept.exposed.reset();
    window.size = below(16) == 0 ? largest_window : 1 + below(300 * kib);
    auto* range = dynamic_cast<VmmBuffer*>(kept.buffer.get());
    if (range != nullptr && range->chunks().size() > 2 && below(2) == 0) {
        replace_a_chunk(range, below(2));
    } else {
        // A killed peer's staged messages could arrive after the free.
        const bool may_be_host = peer != victim && process_ != victim && below(6) == 0;
        const auto kind = may_be_host ? Memory::pinned : static_cast<Memory>(below(6));
        const size_t offset = kind == Memory::chunked_vmm ? chunk - 1 - below(4 * kib) : below(64);
        const size_t size = offset + (kind == Memory::chunked_vmm ? largest_window : window.size);
        kept.buffer.reset();
        kept.buffer = kind == Memory::pool ? std::make_unique<PoolBuffer>(size, pool_.get())
                                           : allocate(kind, size);
        window.is_staged = kind == Memory::pinned;
        kept.start = kept.buffer->address() + offset;
    }
    fill(window, kept.start);

    const PackedKey key = kept.exposed.emplace(context_, kept.start, window.size).key();
    std::ranges::copy(key.bytes, window.key.begin());
    window.key_size = key.bytes.size();
    window.address = kept.start;
    window.version = ++board_.last_tag;
    window.holder = Holder::nobody;
}

void Actor::fill(Window& window, CUdeviceptr start)
{
    const auto fresh =
        std::span(source_bytes_).subspan(below(largest_window - window.size + 1), window.size);
    std::ranges::copy(fresh, window.model.begin());
    write_device(start, fresh);
}

// The visitor's own buffers get new chunks too.
void Actor::remap_own_buffers()
{
    replace_a_chunk(fetched_.get(), random_());
    if (replace_a_chunk(source_.get(), random_())) {
        write_device(source_->address(), source_bytes_);
    }
}

void Actor::visit(int peer)
{
    Window& window = board_.windows[peer][thread_][process_];
    if (!take(window, Holder::visitor)) {
        return;
    }
    Visited& visited = visited_[peer];
    if (visited.ep == nullptr) {
        const WorkerAddress& address = board_.addresses[peer][thread_];
        try {
            visited.ep =
                client_->connect({address.bytes.begin(), address.bytes.begin() + address.size});
        } catch (const std::runtime_error&) {
            if (!is_dying(peer)) {
                throw;
            }
            return;
        }
        // A weak fence does not order what waits for the connection.
        if (!wait(ucp_ep_flush_nbx(visited.ep, &plain), peer)) {
            return;
        }
    }
    if (!visited.remote || visited.version != window.version) {
        visited.remote.emplace(
            *client_, visited.ep,
            PackedKey{window.address,
                      window.size,
                      {window.key.begin(), window.key.begin() + window.key_size}});
        visited.version = window.version;
    }
    if (below(4) == 0 ? send(peer, window) : burst(peer, window)) {
        window.holder = Holder::nobody;
        ++board_.bursts;
        board_.victims_bursts += process_ == victim ? 1 : 0;
    }
}

// Operations that touch the same bytes have a fence between them.
bool Actor::burst(int peer, Window& window)
{
    struct Fetch {
        Span place;
        Bytes expected;
    };
    const Remote& remote = *visited_[peer].remote;
    std::vector<ucs_status_ptr_t> requests;
    std::vector<Span> unfenced;
    std::vector<Fetch> fetches;
    bool ok = true;
    for (size_t left = 1 + below(24); left != 0 && ok; --left) {
        const Span span = any_span(window.size);
        if (std::ranges::any_of(unfenced, [&](Span earlier) { return earlier.overlaps(span); })) {
            unfenced.clear();
            // UCP's fence does not hold a staged put back until a staged get has read.
            if (window.is_staged) {
                ok = wait(ucp_ep_flush_nbx(visited_[peer].ep, &plain), peer);
            } else {
                ucp_worker_fence(client_->get());
            }
        }
        unfenced.push_back(span);
        const auto bytes = std::span(window.model).subspan(span.start, span.length);
        const size_t place = fetches.empty() ? below(16) : fetches.back().place.end() + below(16);
        if (below(2) == 0 && place + span.length <= largest_window) {
            fetches.push_back({{place, span.length}, {bytes.begin(), bytes.end()}});
            requests.push_back(
                remote.post_get(fetched_->address() + place, span.length, span.start));
        } else {
            const size_t from = below(largest_window - span.length + 1);
            std::copy_n(&source_bytes_[from], span.length, bytes.data());
            requests.push_back(remote.post_put(source_->address() + from, span.length, span.start));
        }
    }
    requests.push_back(ucp_ep_flush_nbx(visited_[peer].ep, &plain));
    for (ucs_status_ptr_t request : requests) {
        ok = wait(request, peer) && ok;
    }
    for (const Fetch& fetch : ok ? fetches : std::vector<Fetch>()) {
        EXPECT_TRUE(
            same_bytes(read_device(fetched_->address() + fetch.place.start, fetch.place.length),
                       fetch.expected));
    }
    return ok;
}

bool Actor::send(int peer, Window& window)
{
    window.message = any_span(window.size);
    // With any transport, UCP never ends a receive whose sender dies between eager fragments.
    if (process_ == victim && window.message.length < mib &&
        local_kind(process_, thread_, thread_) == Memory::default_pool) {
        window.message.length = std::min<uint64_t>(window.message.length, 4 * kib);
    }
    window.tag = ++board_.last_tag;
    const size_t from = below(largest_window - window.message.length + 1);
    std::copy_n(&source_bytes_[from], window.message.length, &window.model[window.message.start]);
    window.mail = Mail::posted;
    if (!wait(ucp_tag_send_nbx(visited_[peer].ep, as_pointer(source_->address() + from),
                               window.message.length, window.tag, &plain),
              peer)) {
        return false;
    }
    while (window.mail != Mail::received && !is_dying(peer) && !board_.give_up) {
        serve();
    }
    return window.mail.exchange(Mail::none) == Mail::received;
}

void Actor::disconnect(int peer)
{
    Visited& visited = visited_[peer];
    visited.remote.reset();
    if (ucp_ep_h ep = std::exchange(visited.ep, nullptr)) {
        ucp_request_param_t params{};
        params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        params.flags = is_dying(peer) ? UCP_EP_CLOSE_FLAG_FORCE : 0;
        wait(ucp_ep_close_nbx(ep, &params), peer);
    }
}

// Once the victim is dead, lets go of everything that had to do with it.
void Actor::mourn()
{
    const uint64_t life = board_.victims_life;
    if (process_ == victim || life % 2 == 0 || life == mourned_life_ || !board_.victim_is_dead) {
        return;
    }
    disconnect(victim);
    Kept& kept = kept_[victim];
    kept.exposed.reset(); // UCP ends a failed receive only once nothing holds its registration.
    if (kept.receiving != nullptr) {
        ucp_request_cancel(server_.get(), kept.receiving);
        wait(std::exchange(kept.receiving, nullptr), victim);
    }
    kept_for(victim).holder = Holder::owner;
    kept_for(victim).mail = Mail::none;
    kept.buffer.reset();
    mourned_life_ = life;
    ++board_.mourners;
}

void Actor::serve()
{
    ucp_worker_progress(client_->get());
    server_.progress();
    for (int peer = 0; peer < processes; ++peer) {
        Window& window = kept_for(peer);
        Kept& kept = kept_[peer];
        if (is_dying(peer) || window.mail != Mail::posted) {
            continue;
        }
        if (kept.receiving == nullptr) {
            ucp_request_param_t params{};
            params.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
            kept.receiving =
                ucp_tag_recv_nbx(server_.get(), as_pointer(kept.start + window.message.start),
                                 window.message.length, window.tag, UINT64_MAX, &params);
        }
        if (ucp_request_check_status(kept.receiving) != UCS_INPROGRESS) {
            const ucs_status_t status = server_.wait(std::exchange(kept.receiving, nullptr));
            EXPECT_TRUE(status == UCS_OK || is_dying(peer)) << ucs_status_string(status);
            window.mail = Mail::received;
        }
    }
}

// Only a peer's death excuses a failure.
bool Actor::wait(ucs_status_ptr_t request, int peer)
{
    const auto deadline = std::chrono::steady_clock::now() + 60s;
    while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS) {
        if (board_.give_up || std::chrono::steady_clock::now() > deadline) {
            throw std::runtime_error("a request to process " + std::to_string(peer) +
                                     " has not ended");
        }
        serve();
    }
    const ucs_status_t status = server_.wait(request);
    if (status != UCS_OK && !is_dying(peer)) {
        throw std::runtime_error("a request to process " + std::to_string(peer) +
                                 " has failed: " + ucs_status_string(status));
    }
    return status == UCS_OK;
}

} // namespace ipcx::test::stress
