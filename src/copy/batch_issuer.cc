#include "copy/batch_issuer.h"

#include "cuda/allocation.h"

namespace ipcx::copy {
namespace {

constexpr size_t longest_faster_by_cpu = size_t{256} << 10;
constexpr size_t longest_that_needs_a_time_slice = size_t{64} << 10;

// Lets the CPU copy the host side of a transfer through the bounce, and returns how many bytes have
// landed. It does so in three cases:
// - ipcx cannot yet see cuMemHostUnregister; see PinnedHold.
// - The copy is short and goes into pageable memory, where the driver takes half as long again.
// - The copy is short, lone and comes from host memory, where the driver waits for a time slice.
size_t copy_by_cpu(CompletionStream& stream, const CopyDesc& copy, bool is_from_host, bool is_lone)
{
    const bool is_faster =
        is_from_host ? is_lone && copy.length > 1 && copy.length <= longest_that_needs_a_time_slice
                     : copy.length <= longest_faster_by_cpu && cuda::buffer_id_at(copy.to) == 0;
    size_t done = 0;
    while (done < copy.length && (is_faster || !cuda::PinnedHold::is_effective()) &&
           stream.bounce() != nullptr) {
        const size_t length = std::min(BounceEngine::buffer_size, copy.length - done);
        const bool was_patched = cuda::PinnedHold::is_patched();
        if (is_from_host) {
            stream.stream.wait(); // Earlier copies may use the buffer, or write the source.
        }
        const CopyDesc part{copy.to + done, copy.from + done, static_cast<uint32_t>(length)};
        stream.bounce()->copy_by_cpu({&part, 1}, is_from_host);
        if (was_patched) {
            cuda::PinnedHold::note_copy_after_patch();
        }
        done += length;
    }
    return done;
}

} // namespace

void BatchIssuer::make_room()
{
    if (serial_.capacity() == 0) {
        parallel_.reserve(max_batch_ops);
        batch_call_.reserve(max_batch_ops);
        serial_.reserve(kernel::medium_capacity);
    }
}

bool BatchIssuer::launch(Batch& batch, BusyStream& busy) noexcept
{
    CompletionStream& stream = *busy.stream;
    const KernelEngine* const engine = stream.kernel(*batch.context->kernels());
    if (engine == nullptr) {
        return false;
    }
    if (batch.route.path == Path::pinned) {
        for (uint64_t index = batch.first; index != batch.end; ++index) {
            if (!pinned_.kernel_can_use(batch.context->context(), list_.ops[index].host_side())) {
                return false;
            }
        }
    }
    parallel_.clear();
    serial_.clear();
    list_.count_in_flight(batch);
    list_.for_each_copy(batch, [&](const CopyDesc& copy, uint64_t first, uint64_t /*end*/) {
        const bool is_serial = list_.ops[first].marks.is_serial && !parallel_.empty();
        (is_serial ? serial_ : parallel_).push_back(copy);
    });
    try {
        batch.seq =
            parallel_.empty()
                ? stream.last_seq()
                : stream.launch({parallel_, serial_, batch.context->link_blocks_for(batch)});
    } catch (const Error& error) {
        IPCX_LOG(diag, "the driver copies a batch instead of the kernel: %s", error.what());
        return false;
    }
    batch.kernel_seq = engine->last_seq();
    return true;
}

void BatchIssuer::copy(Batch& batch, BusyStream& busy) noexcept
{
    CompletionStream& stream = *busy.stream;
    stream.signal(); // Or the batch before this one would be seen to end only with it.
    list_.count_in_flight(batch);
    if (batch.size.copies < 2 || !can_use_batch_call(batch) || !copy_by_batch_call(batch, stream)) {
        copy_each(batch, stream);
    }
    batch.seq = stream.commit();
    // Where several processes take turns on the GPU, storing a word takes as long as a small
    // bounce. And a small copy with host memory has often ended by now.
    const bool is_brief = batch.engine == Engine::bounce
                              ? batch.route.path == Path::small
                              : batch.route.link == host_link && batch.size.bytes < least_bulk;
    if (!is_brief || !busy.batches.empty()) {
        stream.signal();
    }
}

// Returns false if the driver refuses. No copy of the batch reads what another writes, so making
// some of them twice does no harm.
bool BatchIssuer::copy_by_batch_call(Batch& batch, CompletionStream& stream) noexcept
{
    batch_call_.clear();
    list_.for_each_copy(batch, [&](const CopyDesc& copy, uint64_t /*first*/, uint64_t /*end*/) {
        batch_call_.add(copy);
    });
    try {
        batch.size.copies = static_cast<uint32_t>(batch_call_.submit(stream.stream));
        return true;
    } catch (const Error& error) {
        IPCX_LOG(diag, "the driver takes a call for each copy of a batch: %s", error.what());
        return false;
    }
}

void BatchIssuer::copy_each(Batch& batch, CompletionStream& stream) noexcept
{
    BounceEngine* bounce = batch.engine == Engine::bounce ? stream.bounce() : nullptr;
    const bool has_host_memory = batch.route.link == host_link && pinned_.is_held();
    const bool is_lone = list_.ops.size() == 1;
    batch.size.copies = 0;
    list_.for_each_copy(batch, [&](const CopyDesc& copy, uint64_t first, uint64_t end) {
        ++batch.size.copies;
        try {
            if (bounce != nullptr) {
                bounce->copy(copy);
                return;
            }
        } catch (const Error& error) {
            IPCX_LOG(diag, "the driver copies a batch instead of the bounce: %s", error.what());
            bounce = nullptr;
        }
        try {
            const bool is_from_host = copy.from == list_.ops[first].host_side().start;
            const size_t done =
                has_host_memory ? copy_by_cpu(stream, copy, is_from_host, is_lone) : 0;
            stream.stream.copy(copy.to + done, copy.from + done, copy.length - done);
        } catch (const Error& error) {
            list_.lose(first, end, error);
        }
    });
    batch.engine = bounce != nullptr ? Engine::bounce : Engine::driver;
}

} // namespace ipcx::copy
