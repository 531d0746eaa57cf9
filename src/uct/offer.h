// Chooses the transport name under which ipcx offers its devices. The aim is that every list of
// transports, such as UCX_TLS, that allows the built-in (UCX's own cuda_ipc) allows ipcx too.
//
// UCP's aliases, such as `cuda`, are fixed, and a plugin cannot read a list that the program sets.
// But UCP opens memory domains one after another, and at once closes each whose transports the list
// refuses. So ipcx tries up to three names in turn, with one memory domain for each:
//
//   name         if UCP keeps the domain
//   cuda_ipcx    The list allows ipcx, and the other domains use this name too.
//   ipcx_none    No list names this, so the list is one of exclusions. It has excluded cuda_ipcx,
//                and ipcx offers nothing more. See uct/probe.h.
//   cuda_ipc     The list allows the built-in, and the other domains use this name too.
//
// UCX before 1.21 makes no worker if a list allows ipcx and refuses cuda_copy, as `^cuda` does.
// There a probe under cuda_copy's name comes before all three, and ipcx offers nothing if UCP
// closes it.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace ipcx::uct {

// The transport name under which one memory domain lists its devices. The first three values are
// the rows of the table above, and when UCP refuses one, ipcx tries the next. A domain with
// `nothing` lists no device. A domain with `both_names` lists its devices as cuda_ipcx and as
// cuda_ipc, which is for UCX_CUDA_IPCX_REPLACE_BUILTIN. `copy_probe` is the probe under cuda_copy's
// name.
enum class Offer : uint8_t { own_name, probe, builtins_name, nothing, both_names, copy_probe };

// Starts the calling thread's tries afresh, and returns the names of the memory domains that the
// thread is about to open. If `tries_names` is true, the list also has the domains with which
// ipcx tries the other names. Otherwise ipcx tries only its own name.
std::vector<std::string_view> begin_offers(bool tries_names);

// Returns what a memory domain offers, which the calling thread is opening under `md_name`.
Offer offer_of(std::string_view md_name);

// To be called when a memory domain that has tried a name is closed.
void note_closing(Offer tried);

} // namespace ipcx::uct
