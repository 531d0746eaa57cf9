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

#include <cstdint>
#include <string_view>
#include <vector>

namespace ipcx::uct {

// What one memory domain offers. A refusal leads from each of the first three to the next.
enum class Offer : uint8_t { own_name, probe, builtins_name, nothing, both_names };

inline constexpr std::string_view probe_md_name = "cuda_ipcx_probe";

// Returns the names of the memory domains that the calling thread is about to open. With
// `tries_names` these include the two that the second and the third try need.
std::vector<std::string_view> begin_offers(bool tries_names);

// Returns what a memory domain offers, which the calling thread is opening under `md_name`.
Offer offer_of(std::string_view md_name);

// To be called when one of the three memory domains that try a name is closed.
void note_closing(Offer tried);

} // namespace ipcx::uct
