// Whatever the proxy's `decode` accepts must be safe to index by, and encode to the same bytes.
#include "fuzz/require.h"
#include "proxy/message.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size)
{
    using namespace ipcx::proxy;
    const std::span bytes = std::as_bytes(std::span(data, size));
    if (const std::optional<Request> request = decode(bytes)) {
        FUZZ_REQUIRE(size <= max_request_size);
        FUZZ_REQUIRE(std::ranges::equal(encode(*request), bytes));
        for (const Request::Copy& copy : request->copies) {
            FUZZ_REQUIRE(copy.grant < request->grants.size());
            FUZZ_REQUIRE(copy.key < request->keys.size() || copy.key == Request::host_buffer);
        }
    }
    return 0;
}
