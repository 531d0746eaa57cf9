#include "uct/mapping_note.h"

#include <utility>

namespace ipcx::uct {
namespace {

struct Note {
    uint64_t id = 0;
    Span span;
    std::array<bool, device_names.size()> is_taken_by{};
};

thread_local std::optional<Note> note;

} // namespace

void note_user_mapping(uint64_t id, Span span)
{
    note = Note{id, span};
}

std::optional<uint64_t> take_user_mapping(Device domain, Span span)
{
    if (!note || note->span != span ||
        std::exchange(note->is_taken_by.at(static_cast<size_t>(domain)), true)) {
        return std::nullopt;
    }
    return note->id;
}

} // namespace ipcx::uct
