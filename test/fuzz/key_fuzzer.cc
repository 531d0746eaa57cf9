// Whatever read_key accepts must be safe for the code that trusts it.
#include "fuzz/require.h"
#include "memory/key.h"

#include <algorithm>
#include <cstring>

namespace {

using namespace ipcx;
using memory::Key;
using memory::Kind;

void require_trustworthy(const Key& key)
{
    if (key.kind == Kind::unshareable) {
        FUZZ_REQUIRE(std::ranges::count(key.handle, 0) != 0);
        memory::Fallbacks(true).report(key.cause, key.bounds.length,
                                       reinterpret_cast<const char*>(key.handle.data()));
        return;
    }
    const Span whole = key.grant.span;
    FUZZ_REQUIRE(key.kind == Kind::legacy || key.kind == Kind::vmm || key.kind == Kind::pool);
    FUZZ_REQUIRE(key.item_count == 1 || key.kind == Kind::vmm);
    FUZZ_REQUIRE(key.item_count != 0 && key.item_count <= memory::max_chunks);
    FUZZ_REQUIRE(whole.start < whole.end());
    FUZZ_REQUIRE(whole.start <= key.bounds.start && key.bounds.start <= key.bounds.end() &&
                 key.bounds.end() <= whole.end());
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size)
{
    std::array<uint8_t, 1 + sizeof(Key)> buffer{};
    uint8_t* const unaligned = &buffer[1];
    std::copy_n(data, std::min(size, sizeof(Key)), unaligned);

    // As it came, and then with the checksum that no fuzzer would find.
    for (int pass = 0; pass < 2; ++pass) {
        memory::Cause cause{};
        if (const std::optional<Key> key = memory::read_key(unaligned, cause)) {
            FUZZ_REQUIRE(std::memcmp(&*key, unaligned, sizeof(Key)) == 0);
            require_trustworthy(*key);
        } else {
            FUZZ_REQUIRE(cause == (*unaligned == memory::key_version
                                       ? memory::Cause::corrupt_key
                                       : memory::Cause::other_version));
        }
        Key raw;
        std::memcpy(&raw, unaligned, sizeof(raw));
        write_key(raw, unaligned);
    }
    return 0;
}
