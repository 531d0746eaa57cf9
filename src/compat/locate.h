// Finds the libraries of UCX that a process has loaded, whatever their files are called. A process
// may have several UCXs, so most searches begin at an address within the UCX that is meant.
#pragma once

#include <memory>
#include <string_view>

namespace ipcx {

struct CloseLibrary {
    void operator()(void* handle) const;
};

// A handle from dlopen. The searches below return an empty one if they find nothing.
using Library = std::unique_ptr<void, CloseLibrary>;

// Returns the loaded library or program in which `address` lies.
Library library_at(const void* address);

// Loads the file of `library` once more, with variables of its own, and returns the new handle. The
// copy is never unloaded. The call throws if the copy cannot be made.
void* load_copy_of(const Library& library);

// Returns the loaded library that has `part` in its file name and belongs to the same UCX as
// `address`. A library belongs to that UCX if looking up `symbol` through it leads to the library
// in which `address` lies.
Library loaded_beside(std::string_view part, const char* symbol, const void* address);

// Returns `symbol` of the earliest loaded library that has both that symbol and `part` in its name.
void* first_symbol_in(std::string_view part, const char* symbol);

// Returns the loaded libuct that uses the libucs in which `address` lies.
Library libuct_above(const void* address);

// Whether one of the innermost frames of the calling thread's stack lies in a library whose file
// name begins with `prefix`.
bool is_called_from(std::string_view prefix);

// Returns the libuct that the code at `address` means to call. Where ipcx is preloaded, ipcx's
// uct_query_components takes the place of libuct's, and has to pass each call on to the caller's
// libuct.
Library libuct_called_from(const void* address);

} // namespace ipcx
