// Ranges of addresses, and how to print them.
#pragma once

#include <algorithm>
#include <cinttypes>
#include <cstdint>

namespace ipcx {

// A range of addresses, in this process or in another.
struct Span {
    uint64_t start = 0;
    uint64_t length = 0;

    [[nodiscard]] uint64_t end() const { return start + length; }

    // Whether the range runs past the end of the address space.
    [[nodiscard]] bool wraps() const { return end() < start; }

    // Whether all of `inner` lies in this range. The test is safe for any `inner`, even one that
    // wraps.
    [[nodiscard]] bool contains(Span inner) const
    {
        return inner.start >= start && inner.length <= length &&
               inner.start - start <= length - inner.length;
    }

    [[nodiscard]] bool overlaps(Span other) const
    {
        return start < other.end() && other.start < end();
    }

    // Returns the smallest range that covers both this range and `other`.
    [[nodiscard]] Span joined(Span other) const
    {
        const uint64_t lowest = std::min(start, other.start);
        return {lowest, std::max(end(), other.end()) - lowest};
    }

    bool operator==(const Span&) const = default;
};

} // namespace ipcx

// The printf format for a Span, and the arguments that go with that format.
#define IPCX_SPAN_FORMAT "%" PRIu64 " bytes at 0x%" PRIx64
#define IPCX_SPAN_ARGUMENTS(span) (span).length, (span).start
