// Whatever read_key accepts must be safe for the code that trusts it.
#include "fuzz/require.h"
#include "rkey/packed_rkey.h"

#include <algorithm>
#include <cstring>

namespace {

using namespace ipcx;

void require_trustworthy(const PackedRkey& key)
{
    if (key.handle_type == HandleType::unshareable) {
        FUZZ_REQUIRE(std::ranges::count(key.handle, 0) != 0);
        Fallbacks(true).report(key.reason, key.bounds.length,
                               reinterpret_cast<const char*>(key.handle.data()));
        return;
    }
    const Span whole = key.token.span;
    FUZZ_REQUIRE(key.handle_type == HandleType::legacy || key.handle_type == HandleType::vmm ||
                 key.handle_type == HandleType::pool);
    FUZZ_REQUIRE(key.chunk_count == 1 || key.handle_type == HandleType::vmm);
    FUZZ_REQUIRE(key.chunk_count != 0 && key.chunk_count <= max_chunks);
    FUZZ_REQUIRE(whole.start < whole.end());
    FUZZ_REQUIRE(whole.start <= key.bounds.start && key.bounds.start <= key.bounds.end() &&
                 key.bounds.end() <= whole.end());
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size)
{
    std::array<uint8_t, 1 + packed_key_size> buffer{};
    uint8_t* const unaligned = &buffer[1];
    std::copy_n(data, std::min(size, packed_key_size), unaligned);

    // As it came, and then with the checksum that no fuzzer would find.
    for (int pass = 0; pass < 2; ++pass) {
        FallbackReason reason{};
        if (const std::optional<PackedRkey> key = read_key(unaligned, reason)) {
            FUZZ_REQUIRE(*unaligned == short_key_version ||
                         std::memcmp(&*key, unaligned, packed_key_size) == 0);
            require_trustworthy(*key);
        } else {
            FUZZ_REQUIRE(reason == ((*unaligned | 0x80) == short_key_version
                                        ? FallbackReason::corrupt_key
                                        : FallbackReason::other_version));
        }
        PackedRkey raw;
        std::memcpy(static_cast<void*>(&raw), unaligned, packed_key_size);
        if (*unaligned == short_key_version) {
            write_short_key(raw, unaligned);
        } else {
            write_key(raw, unaligned);
        }
    }
    return 0;
}
