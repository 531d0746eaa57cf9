#pragma once

#include <algorithm>
#include <cinttypes>
#include <cstdint>

namespace ipcx {

// A range of addresses, in this process or another.
struct Span {
    uint64_t start = 0;
    uint64_t length = 0;

    [[nodiscard]] uint64_t end() const { return start + length; }
    [[nodiscard]] bool wraps() const { return end() < start; }

    // Safe for any `inner`, also one that wraps.
    [[nodiscard]] bool contains(Span inner) const
    {
        return inner.start >= start && inner.length <= length &&
               inner.start - start <= length - inner.length;
    }

    [[nodiscard]] bool overlaps(Span other) const
    {
        return start < other.end() && other.start < end();
    }

    // Both, and what lies between them.
    [[nodiscard]] Span joined(Span other) const
    {
        const uint64_t lowest = std::min(start, other.start);
        return {lowest, std::max(end(), other.end()) - lowest};
    }

    bool operator==(const Span&) const = default;
};

} // namespace ipcx

#define IPCX_SPAN_FORMAT "%" PRIu64 " bytes at 0x%" PRIx64
#define IPCX_SPAN_ARGUMENTS(span) (span).length, (span).start
