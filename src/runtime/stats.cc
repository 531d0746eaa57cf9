#include "runtime/stats.h"

#include "compat/ucx.h"
#include "util/counters.h"

#include <unistd.h>

#include <cinttypes>
#include <cstdio>

namespace ipcx {
namespace {

void show_counter(void* /*object*/, ucs_string_buffer_t* text, void* /*pointer*/, uint64_t index)
{
    ucx.ucs_string_buffer_appendf(text, "%" PRIu64 "\n", counted(static_cast<Counter>(index)));
}

} // namespace

void add_counters_to_vfs()
{
    void* const directory = &counter_values;
    ucx.ucs_vfs_obj_add_dir(nullptr, directory, "ipcx");
    for (size_t index = 0; index < counter_names.size(); ++index) {
        ucx.ucs_vfs_obj_add_ro_file(directory, show_counter, nullptr, index, "%s",
                                    counter_names[index]);
    }
}

void print_counters() noexcept
{
    // One write, so that the lines of several ranks do not mix.
    std::array<char, 80 * counter_names.size()> text{};
    size_t length = 0;
    for (size_t index = 0; index < counter_names.size(); ++index) {
        length +=
            std::snprintf(&text[length], text.size() - length, "ipcx[%d] %s %" PRIu64 "\n",
                          getpid(), counter_names[index], counted(static_cast<Counter>(index)));
    }
    (void)std::fwrite(text.data(), 1, length, stderr);
}

} // namespace ipcx
