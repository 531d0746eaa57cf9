#include "copy/kernel_engine.h"

#include "copy/kernel/image.h"

namespace ipcx::copy {
namespace {

using kernel::Copy;

constexpr uint32_t list_count = 16;
constexpr uint32_t list_capacity = 2048;

// Past this, the stream reports the end sooner than the blocks can count themselves.
constexpr uint32_t max_counted_blocks = 1024;

constexpr uint32_t least_bulk_blocks = kernel::blocks_for(32 << 20);

uint64_t blocks_in(std::span<const Move> moves)
{
    uint64_t blocks = 0;
    for (const Move& move : moves) {
        blocks += kernel::blocks_for(move.length);
    }
    return blocks;
}

} // namespace

Kernels::Kernels(const cuda::Context& context)
    : module(context, kernel::image()), short_batch(module.function(kernel::short_name)),
      medium_batch(module.function(kernel::medium_name)),
      long_batch(module.function(kernel::long_name)),
      bulk_batch(module.function(kernel::bulk_name)),
      listed_batch(module.function(kernel::listed_name))
{
}

KernelEngine::KernelEngine(const cuda::Context& context, Track& track, GateMirror& mirror)
    : context_(context), track_(track), mirror_(mirror), gate_(context, sizeof(kernel::Gate))
{
    track.stream.copy_to_device(gate_.address(), &mirror.initial, sizeof(mirror.initial));
    track.signal(track.timeline.begin_batch());
}

bool KernelEngine::can_take(uint32_t moves) const
{
    // The lists are used in turn.
    return moves <= kernel::long_capacity || track_.timeline.unfinished() < list_count;
}

uint32_t KernelEngine::launch(const Kernels& kernels, std::span<const Move> moves, uint32_t batch,
                              bool other_gpu)
{
    // Only the end of the kernel makes sure that another GPU has its writes.
    const uint64_t blocks = blocks_in(moves);
    const bool signals_itself = !other_gpu && blocks <= max_counted_blocks;
    const kernel::BatchHeader header{gate_.address(), signals_itself ? track_.done_address : 0,
                                     batch, ticket_ + 1, static_cast<uint32_t>(moves.size())};
    if (moves.size() <= kernel::short_capacity && blocks >= least_bulk_blocks) {
        launch_inline<kernel::Narrow, kernel::short_capacity>(kernels.bulk_batch, header, moves);
    } else if (moves.size() <= kernel::short_capacity) {
        launch_inline<kernel::Wide, kernel::short_capacity>(kernels.short_batch, header, moves);
    } else if (moves.size() <= kernel::medium_capacity) {
        launch_inline<kernel::Wide, kernel::medium_capacity>(kernels.medium_batch, header, moves);
    } else if (moves.size() <= kernel::long_capacity) {
        launch_inline<kernel::Wide, kernel::long_capacity>(kernels.long_batch, header, moves);
    } else {
        launch_listed(kernels.listed_batch, header, moves);
    }
    if (!signals_itself) {
        track_.signal(batch);
    }
    return ++ticket_;
}

bool KernelEngine::can_withdraw() const
{
    // Clearing the gate is the stream's first batch, and would undo an earlier withdrawal.
    return track_.timeline.done() != 0;
}

void KernelEngine::withdraw(cuda::Stream& side)
{
    using kernel::Gate;
    mirror_.withdrawn = {ticket_, ticket_};
    // As two rows, because the driver makes a plain copy this short wait for a time slice.
    side.copy_two_rows_to_device(gate_.address() + offsetof(Gate, withdrawn),
                                 offsetof(Gate, unused) - offsetof(Gate, withdrawn),
                                 mirror_.withdrawn.data(), sizeof(uint32_t));
    side.copy_to_host(&mirror_.seen, gate_.address(), sizeof(Gate));
}

bool KernelEngine::was_admitted(uint32_t ticket) const
{
    return memory::has_reached(mirror_.seen.admitted, ticket);
}

template <typename BlockShape, uint32_t Capacity>
void KernelEngine::launch_inline(CUfunction function, const kernel::BatchHeader& header,
                                 std::span<const Move> moves)
{
    kernel::Batch<Capacity> batch; // The copies past `count` are never read.
    batch.header = header;
    uint32_t blocks = 0;
    for (size_t i = 0; i < moves.size(); ++i) {
        batch.copies[i] = {moves[i].to, moves[i].from, moves[i].length, blocks};
        blocks += BlockShape::blocks_for(moves[i].length);
    }
    track_.stream.launch(function, blocks, BlockShape::threads, &batch);
}

void KernelEngine::launch_listed(CUfunction function, const kernel::BatchHeader& header,
                                 std::span<const Move> moves)
{
    if (blocks_in(moves) > list_capacity) {
        throw Error(Status::driver_error, "a batch is too large for its list");
    }
    if (!lists_) {
        lists_.emplace(context_, sizeof(Copy) * list_count * list_capacity);
    }
    Copy* const list =
        static_cast<Copy*>(lists_->data()) + size_t{header.done_value % list_count} * list_capacity;
    uint32_t tiles = 0;
    for (const Move& move : moves) {
        const Copy copy{move.to, move.from, move.length, tiles};
        for (uint32_t rest = kernel::blocks_for(move.length); rest != 0; --rest) {
            list[tiles++] = copy;
        }
    }
    kernel::ListedBatch batch{header, lists_->device_address(list)};
    batch.header.count = tiles;
    const uint32_t blocks =
        (tiles + kernel::tiles_per_listed_block - 1) / kernel::tiles_per_listed_block;
    track_.stream.launch(function, blocks, kernel::threads_per_block, &batch);
}

} // namespace ipcx::copy
