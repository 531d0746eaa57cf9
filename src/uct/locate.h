// Finding the libraries that are in use, whatever their files are called.
#pragma once

#include <memory>
#include <string_view>

namespace ipcx::uct {

struct CloseLibrary {
    void operator()(void* handle) const;
};
using Library = std::unique_ptr<void, CloseLibrary>;

// The loaded library or program that `address` lies in.
Library library_at(const void* address);

// Loads the library's file once more, for good, with variables of its own. Returns the handle.
void* load_copy_of(const Library& library);

// The loaded library with `part` in its name for which `symbol` is the one in the library at
// `address`. A process may have several UCXs.
Library loaded_beside(std::string_view part, const char* symbol, const void* address);

// `symbol` of the earliest loaded library that has it, among those with `part` in their names.
void* first_symbol_in(std::string_view part, const char* symbol);

// The loaded libuct that uses the libucs in which `address` lies.
Library libuct_above(const void* address);

// Whether one of the nearest callers lies in a library whose file name begins with `prefix`.
bool is_called_from(std::string_view prefix);

// The libuct that the code at `address` would have called, were this module not preloaded.
Library libuct_called_from(const void* address);

} // namespace ipcx::uct
