#include "copy/engine/bounce.h"

#include <algorithm>
#include <cstring>

namespace ipcx::copy {
namespace {

// The driver was seen to make a shorter copy to the device wait for a time slice, but not the same
// bytes as two rows. That is not documented, and only speed depends on it.
constexpr size_t shortest_plain_copy = 4096;

} // namespace

BounceEngine::BounceEngine(const cuda::Context& context, cuda::Stream& stream)
    : stream_(stream), buffer_(context, buffer_size)
{
}

void BounceEngine::copy(const CopyDesc& copy)
{
    for (size_t done = 0; done < copy.length;) {
        size_t length = std::min(buffer_size, copy.length - done);
        if (copy.length - done - length == 1) {
            --length; // A last byte on its own could not be sent as two rows.
        }
        stream_.copy_to_host(buffer_.data(), copy.from + done, length);
        copy_out(copy.to + done, length);
        done += length;
    }
}

void BounceEngine::copy_from_host(uint64_t to, std::span<const std::byte> bytes)
{
    auto* const buffer = static_cast<std::byte*>(buffer_.data());
    std::ranges::copy(bytes, buffer);
    copy_out_in_rows(to, buffer, bytes.size());
}

void BounceEngine::copy_by_cpu(std::span<const CopyDesc> copies, bool is_from_host)
{
    auto* const buffer = static_cast<std::byte*>(buffer_.data());
    const auto for_each_place = [&](auto visit) {
        std::byte* place = buffer;
        for (const CopyDesc& copy : copies) {
            visit(copy, place);
            place += copy.length;
        }
    };
    // NOLINTBEGIN(performance-no-int-to-ptr)
    if (is_from_host) {
        for_each_place([&](const CopyDesc& copy, std::byte* place) {
            std::memcpy(place, reinterpret_cast<const void*>(copy.from), copy.length);
            copy_out_in_rows(copy.to, place, copy.length);
        });
        stream_.wait();
    } else {
        for_each_place([&](const CopyDesc& copy, std::byte* place) {
            stream_.copy(reinterpret_cast<uintptr_t>(place), copy.from, copy.length);
        });
        stream_.wait();
        for_each_place([&](const CopyDesc& copy, const std::byte* place) {
            std::memcpy(reinterpret_cast<void*>(copy.to), place, copy.length);
        });
    }
    // NOLINTEND(performance-no-int-to-ptr)
}

void BounceEngine::copy_out(uint64_t to, size_t length)
{
    if (length >= shortest_plain_copy) {
        stream_.copy_to_device(to, buffer_.data(), length);
    } else {
        copy_out_in_rows(to, static_cast<const std::byte*>(buffer_.data()), length);
    }
}

// With no copy from the GPU before it, a plain copy of any length waits for a time slice.
void BounceEngine::copy_out_in_rows(uint64_t to, const std::byte* bytes, size_t length)
{
    if (length == 1) {
        stream_.copy_to_device(to, bytes, length);
        return;
    }
    stream_.copy_two_rows_to_device(to, length / 2, bytes, length / 2);
    if (length % 2 != 0) {
        stream_.copy_two_rows_to_device(to + length - 2, 1, bytes + length - 2, 1);
    }
}

} // namespace ipcx::copy
