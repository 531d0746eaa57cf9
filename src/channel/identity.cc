#include "channel/identity.h"

#include "util/status.h"

#include <sys/random.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>

namespace ipcx::channel {

std::array<uint64_t, 2> draw_random()
{
    std::array<uint64_t, 2> words{};
    while (getrandom(words.data(), sizeof(words), 0) != sizeof(words)) {
        if (errno != EINTR) {
            throw system_error(Status::no_memory, "getrandom");
        }
    }
    return words;
}

IdentityText::IdentityText(const Identity& identity)
{
    (void)std::snprintf(letters.data(), letters.size(), "%016" PRIx64 "%016" PRIx64, identity[0],
                        identity[1]);
}

} // namespace ipcx::channel
