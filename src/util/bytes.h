// Writes values into the bytes of a message, and reads them back. The bytes need not be aligned.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

namespace ipcx {

// Appends the bytes of `values` to `bytes`.
template <typename T>
void append(std::vector<std::byte>& bytes, std::span<const T> values)
{
    const std::span<const std::byte> more = std::as_bytes(values);
    bytes.insert(bytes.end(), more.begin(), more.end());
}

// Fills `values` from the front of `bytes`, and advances `bytes` past what was read. The caller
// must have checked that `bytes` is long enough.
template <typename T>
void take(std::span<const std::byte>& bytes, std::span<T> values)
{
    std::ranges::copy(bytes.first(values.size_bytes()), std::as_writable_bytes(values).begin());
    bytes = bytes.subspan(values.size_bytes());
}

} // namespace ipcx
