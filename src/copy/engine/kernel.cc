#include "copy/engine/kernel.h"

#include "copy/batch.h"
#include "copy/kernel/image.h"

namespace ipcx::copy {
namespace {

using kernel::CopyEntry;

constexpr uint32_t list_capacity = 2048;
static_assert(max_batch_ops + kernel::blocks_for(enough_batch_bytes + least_bulk) <= list_capacity);
static_assert(max_batch_ops <= kernel::looping_capacity);

// Past this, the stream reports the end sooner than the blocks can count themselves.
constexpr uint32_t max_counted_blocks = 1024;

constexpr uint32_t least_bulk_blocks = kernel::blocks_for(32 << 20);

uint64_t blocks_in(std::span<const CopyDesc> copies)
{
    uint64_t blocks = 0;
    for (const CopyDesc& copy : copies) {
        blocks += kernel::blocks_for(copy.length);
    }
    return blocks;
}

// A grid that has no more threads than the looping one is no worse, and needs no list.
bool is_better_looping(const KernelEngine::Launch& launch, uint64_t wide_blocks)
{
    uint64_t bytes = 0;
    for (const CopyDesc& copy : launch.parallel) {
        bytes += copy.length;
    }
    return bytes > kernel::longest_brief_batch &&
           wide_blocks * kernel::threads_per_block >
               uint64_t{launch.link_blocks} * kernel::threads_per_looping_block;
}

} // namespace

Kernels::Kernels(const cuda::Context& context)
    : module(context, kernel::image()), short_batch(module.function(kernel::short_name)),
      medium_batch(module.function(kernel::medium_name)),
      long_batch(module.function(kernel::long_name)),
      bulk_batch(module.function(kernel::bulk_name)),
      serial_batch(module.function(kernel::serial_name)),
      listed_batch(module.function(kernel::listed_name)),
      looping_batch(module.function(kernel::looping_name)),
      cancel_words_(module.global(kernel::cancel_words_name))
{
}

uint64_t Kernels::take_cancel_word()
{
    const uint32_t index = taken_++;
    if (index >= kernel::cancel_word_count) {
        throw Error(Status::no_memory, "the copy kernel serves at most %u streams of a context",
                    kernel::cancel_word_count);
    }
    return cancel_words_ + index * sizeof(kernel::CancelWord);
}

KernelEngine::KernelEngine(const cuda::Context& context, Kernels& kernels, cuda::Stream& stream,
                           CancelMirror& mirror)
    : context_(context), kernels_(kernels), stream_(stream), mirror_(mirror),
      cancel_word_(kernels.take_cancel_word())
{
}

bool KernelEngine::launch(const Launch& launch)
{
    // Only the end of the kernel makes sure that another GPU has its writes.
    const uint64_t blocks = blocks_in(launch.parallel);
    const bool signals_itself = launch.link_blocks == 0 && blocks <= max_counted_blocks;
    const kernel::BatchHeader header{cancel_word_,
                                     signals_itself ? launch.done_address : 0,
                                     launch.done_value,
                                     seq_ + 1,
                                     static_cast<uint32_t>(launch.parallel.size()),
                                     static_cast<uint32_t>(launch.serial.size())};
    const uint32_t copies = header.count;
    if (header.serial_count != 0) {
        launch_inline<kernel::Wide, kernel::medium_capacity>(kernels_.serial_batch, header, launch);
    } else if (launch.link_blocks != 0 && is_better_looping(launch, blocks)) {
        launch_looping(header, launch);
    } else if (copies <= kernel::short_capacity && blocks >= least_bulk_blocks) {
        launch_inline<kernel::Narrow, kernel::short_capacity>(kernels_.bulk_batch, header, launch);
    } else if (copies <= kernel::short_capacity) {
        launch_inline<kernel::Wide, kernel::short_capacity>(kernels_.short_batch, header, launch);
    } else if (copies <= kernel::medium_capacity) {
        launch_inline<kernel::Wide, kernel::medium_capacity>(kernels_.medium_batch, header, launch);
    } else if (copies <= kernel::long_capacity) {
        launch_inline<kernel::Wide, kernel::long_capacity>(kernels_.long_batch, header, launch);
    } else {
        launch_listed(header, launch.parallel);
    }
    ++seq_;
    return signals_itself;
}

void KernelEngine::cancel(cuda::Stream& side)
{
    using kernel::CancelWord;
    mirror_.cancelled = {seq_, seq_};
    // As two rows, because the driver makes a plain copy this short wait for a time slice.
    side.copy_two_rows_to_device(cancel_word_ + offsetof(CancelWord, cancelled),
                                 offsetof(CancelWord, unused) - offsetof(CancelWord, cancelled),
                                 mirror_.cancelled.data(), sizeof(uint32_t));
}

void KernelEngine::read_cancel_word(cuda::Stream& side)
{
    side.copy_to_host(&mirror_.seen, cancel_word_, sizeof(mirror_.seen));
}

bool KernelEngine::has_started(uint32_t seq) const
{
    return static_cast<int32_t>(mirror_.seen.started - seq) >= 0; // The numbers wrap.
}

template <typename BlockShape, uint32_t Capacity>
void KernelEngine::launch_inline(CUfunction function, const kernel::BatchHeader& header,
                                 const Launch& launch)
{
    kernel::Batch<Capacity> batch; // The copies past the header's counts are never read.
    batch.header = header;
    CopyEntry* next = batch.copies;
    uint32_t blocks = 0;
    for (const CopyDesc& copy : launch.parallel) {
        *next++ = {copy.to, copy.from, copy.length, blocks};
        blocks += BlockShape::blocks_for(copy.length);
    }
    for (const CopyDesc& copy : launch.serial) {
        *next++ = {copy.to, copy.from, copy.length,
                   copy.may_read_early ? kernel::may_read_early : 0};
    }
    stream_.launch(function, blocks, BlockShape::threads, &batch);
}

CopyEntry* KernelEngine::list_for(const kernel::BatchHeader& header)
{
    const cuda::PinnedBuffer* const lists = lists_.get([&] {
        return std::make_unique<cuda::PinnedBuffer>(context_,
                                                    sizeof(CopyEntry) * list_count * list_capacity);
    });
    if (lists == nullptr) {
        throw Error(Status::no_memory, "there is no pinned memory for a list of copies");
    }
    return static_cast<CopyEntry*>(lists->data()) + size_t{header.seq % list_count} * list_capacity;
}

void KernelEngine::launch_looping(const kernel::BatchHeader& header, const Launch& launch)
{
    CopyEntry* const list = list_for(header);
    CopyEntry* next = list;
    uint32_t tiles = 0;
    for (const CopyDesc& copy : launch.parallel) {
        *next++ = {copy.to, copy.from, copy.length, tiles};
        tiles += kernel::LoopingTile::blocks_for(copy.length);
    }
    kernel::LoopingBatch batch{header, lists_.existing()->device_address(list), tiles};
    stream_.launch(kernels_.looping_batch, launch.link_blocks, kernel::threads_per_looping_block,
                   &batch);
}

void KernelEngine::launch_listed(const kernel::BatchHeader& header,
                                 std::span<const CopyDesc> copies)
{
    CopyEntry* const list = list_for(header);
    uint32_t tiles = 0;
    for (const CopyDesc& desc : copies) {
        const CopyEntry copy{desc.to, desc.from, desc.length, tiles};
        for (uint32_t rest = kernel::blocks_for(desc.length); rest != 0; --rest) {
            list[tiles++] = copy;
        }
    }
    kernel::ListedBatch batch{header, lists_.existing()->device_address(list)};
    batch.header.count = tiles;
    const uint32_t blocks =
        (tiles + kernel::tiles_per_listed_block - 1) / kernel::tiles_per_listed_block;
    stream_.launch(kernels_.listed_batch, blocks, kernel::threads_per_block, &batch);
}

} // namespace ipcx::copy
