#include "uct/mapping_note.h"

#include <utility>

namespace ipcx::uct {
namespace {

struct Note {
    uint64_t id = 0;
    Span span;
    bool host_domain_has_taken_it = false;
};

thread_local std::optional<Note> note;

} // namespace

void note_user_mapping(uint64_t id, Span span)
{
    note = Note{id, span};
}

std::optional<uint64_t> take_user_mapping(Device domain, Span span)
{
    if (!note || note->span != span) {
        return std::nullopt;
    }
    // A key for GPU memory has one more part. One for host memory has two, of which settings may
    // leave out the second.
    if (domain != Device::host) {
        return std::exchange(note, std::nullopt)->id;
    }
    return std::exchange(note->host_domain_has_taken_it, true) ? std::nullopt
                                                               : std::optional(note->id);
}

} // namespace ipcx::uct
