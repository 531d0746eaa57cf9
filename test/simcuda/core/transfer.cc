#include "simcuda/core/transfer.h"

#include "simcuda/core/device_memory.h"
#include "simcuda/core/driver.h"

#include <algorithm>

namespace simcuda {
namespace {

// An asynchronous copy from pageable memory takes up to this much with it; a larger one waits.
constexpr size_t staging_limit = size_t{64} << 10;

enum class Place { pageable, pinned, managed, device };

struct Side {
    Rows rows;
    Place place = Place::pageable;
    int device = 0;
    bool sync_memops = false;
};

// A range lies within one allocation, or within VMM mappings that follow each other with no gap.
// With a `copier`, VMM and pool memory also has to be granted to its device.
bool covers(const Region* region, CUdeviceptr address, size_t size, CUmemAccess_flags needed,
            const Context* copier = nullptr)
{
    while (region != nullptr &&
           region->rights_of(region->chunk || region->pool ? copier : nullptr) >= needed) {
        if (size <= region->end() - address) {
            return true;
        }
        const Region* next = driver().memory.starting_at(region->end());
        region = region->chunk && next != nullptr && next->chunk ? next : nullptr;
    }
    return false;
}

Side examine(const Rows& rows, size_t width, size_t height, bool writes)
{
    size_t extent = 0;
    require(rows.address != 0 && (height == 1 || rows.pitch >= width));
    require(!__builtin_mul_overflow(rows.pitch, height - 1, &extent) &&
            !__builtin_add_overflow(extent, width, &extent));
    const Region* region = driver().memory.allocated_at(rows.address);
    const auto needed = writes ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;
    if (!covers(region, rows.address, extent, needed)) {
        require(rows.may_be_pageable && !driver().addresses.contains(rows.address));
        require(region == nullptr);
        return {rows};
    }
    Place place = region->is_host() ? Place::pinned : Place::device;
    if (region->kind == MemoryKind::managed) {
        place = Place::managed;
    }
    return {rows, place, region->device, region->sync_memops};
}

void copy_rows(const Side& to, const Side& from, size_t width, size_t height)
{
    DeviceMemory memory(nullptr);
    const auto pageable = [&](CUdeviceptr address) {
        return std::span(reinterpret_cast<std::byte*>(address), width);
    };
    for (size_t row = 0; row < height; ++row) {
        for (size_t done = 0; done < width;) {
            const CUdeviceptr target = to.rows.address + row * to.rows.pitch + done;
            const CUdeviceptr source = from.rows.address + row * from.rows.pitch + done;
            const auto output =
                to.place == Place::pageable ? pageable(target) : memory.writable(target);
            const auto input =
                from.place == Place::pageable ? pageable(source) : memory.readable(source);
            const size_t size = std::min({width - done, output.size(), input.size()});
            std::memmove(output.data(), input.data(), size);
            done += size;
        }
    }
}

bool is_on_device(const Side& side)
{
    return side.place == Place::device || side.place == Place::managed;
}

bool syncs_memops(const Side& side, const Stream& stream)
{
    return side.sync_memops || (stream.context().flags & CU_CTX_SYNC_MEMOPS) != 0;
}

void submit(Stream& stream, Work work, bool waits)
{
    const Marker marker = stream.submit(std::move(work));
    if (waits) {
        wait_for({marker});
        stream.context().require_usable();
    }
}

} // namespace

void submit_copy(const Transfer& transfer, CUstream stream_handle, bool synchronous)
{
    const auto stream = Stream::at(stream_handle);
    const size_t width = transfer.width;
    const size_t height = transfer.height;
    if (width == 0 || height == 0) {
        return;
    }
    const Side to = examine(transfer.to, width, height, true);
    Side from = examine(transfer.from, width, height, false);

    if (to.place == Place::device && from.place == Place::device && to.device != from.device) {
        for (const auto& [rows, needed] : {std::pair(to.rows, CU_MEM_ACCESS_FLAGS_PROT_READWRITE),
                                           {from.rows, CU_MEM_ACCESS_FLAGS_PROT_READ}}) {
            require(covers(driver().memory.allocated_at(rows.address), rows.address, width, needed,
                           &stream->context()));
        }
    }

    std::shared_ptr<std::vector<std::byte>> staged;
    bool waits = to.place == Place::pageable || from.place == Place::pageable;
    if (synchronous) {
        waits = to.place != Place::device || from.place != Place::device ||
                syncs_memops(to, *stream) || from.sync_memops;
    } else if (from.place == Place::pageable && is_on_device(to) && height == 1 &&
               width <= staging_limit) {
        const auto* source = reinterpret_cast<const std::byte*>(from.rows.address);
        staged = std::make_shared<std::vector<std::byte>>(source, source + width);
        from.rows.address = reinterpret_cast<CUdeviceptr>(staged->data());
        waits = false;
    }
    const bool within_one_device =
        is_on_device(to) && is_on_device(from) && to.device == from.device;
    submit(*stream,
           {within_one_device ? Engine::sm : Engine::copy,
            [to, from, width, height, staged](CUresult) { copy_rows(to, from, width, height); }},
           waits);
}

void submit_fill(CUdeviceptr to, uint32_t pattern, size_t pattern_size, size_t count,
                 CUstream stream_handle, bool synchronous)
{
    const auto stream = Stream::at(stream_handle);
    if (count == 0) {
        return;
    }
    require(to % pattern_size == 0);
    const Side side = examine({to, pattern_size, false}, pattern_size, count, true);
    const auto fill = [=](CUresult) {
        DeviceMemory memory(nullptr);
        for (size_t done = 0; done < count * pattern_size;) {
            const auto output = memory.writable(to + done);
            const size_t size = std::min(output.size(), count * pattern_size - done);
            if (pattern_size == 1) {
                std::memset(output.data(), static_cast<int>(pattern), size);
            } else {
                std::fill_n(reinterpret_cast<uint32_t*>(output.data()), size / pattern_size,
                            pattern);
            }
            done += size;
        }
    };
    submit(*stream, {Engine::sm, fill},
           synchronous && (side.place != Place::device || syncs_memops(side, *stream)));
}

void submit_word(CUdeviceptr to, uint32_t value, CUstream stream_handle)
{
    const auto stream = Stream::at(stream_handle);
    require(to % sizeof(value) == 0);
    examine({to, 0, false}, sizeof(value), 1, true);
    stream->submit({Engine::signal, [=](CUresult) { DeviceMemory(nullptr).publish(to, value); }});
}

} // namespace simcuda
