// The names under which ipcx offers its devices, so that it passes every list of transports that
// allows the built-in.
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
#pragma once

#include "uct/ucx.h"

#include <string_view>
#include <vector>

namespace ipcx::uct {

// What one memory domain offers. A refusal leads from each of the first three to the next.
enum class Offer : uint8_t { own_name, probe, builtins_name, nothing, both_names };

inline constexpr std::string_view probe_md_name = "cuda_ipcx_probe";

// Gives the names of the memory domains that the calling thread is about to open. With
// `tries_names` these include the two that the second and the third try need.
std::vector<std::string_view> begin_offers(bool tries_names);

// What the memory domain of that name offers, which the calling thread is opening.
Offer offer_of(std::string_view md_name);

// For the closing of a memory domain that has tried a name.
void note_closing(Offer tried);

// Renames UCP's record of a resource that has passed the list as cuda_ipc. Peers match transports
// by name, and a peer may have had no list.
void take_own_name_back(const uct_iface_params_t& params);

} // namespace ipcx::uct
