// Values as the bytes of a message, which need not be aligned.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

namespace ipcx {

template <typename T>
void append(std::vector<std::byte>& bytes, std::span<const T> values)
{
    const std::span<const std::byte> more = std::as_bytes(values);
    bytes.insert(bytes.end(), more.begin(), more.end());
}

// Fills `values` from the front of `bytes`, which has enough.
template <typename T>
void take(std::span<const std::byte>& bytes, std::span<T> values)
{
    std::ranges::copy(bytes.first(values.size_bytes()), std::as_writable_bytes(values).begin());
    bytes = bytes.subspan(values.size_bytes());
}

} // namespace ipcx
