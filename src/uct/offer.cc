#include "uct/offer.h"

#include "uct/md.h"

#include <algorithm>
#include <optional>

namespace ipcx::uct {
namespace {

// One memory domain with which ipcx tries a transport name.
struct Try {
    std::string_view md_name;
    Offer offer;
    Offer turn;       // The domain offers something only while this is the first name not refused.
    Offer if_refused; // The first name that has not been refused, once UCP has closed the domain.
    // A domain for Device::mappings that is opened just before, and offers the same name.
    std::string_view mappings_md_name{};
};

// In the order in which UCP opens them. The first is only for UCX before 1.21.
constexpr std::array tries{
    Try{"cuda_ipcx_copy", Offer::copy_probe, Offer::own_name, Offer::nothing},
    Try{gpu_md.name, Offer::own_name, Offer::own_name, Offer::probe, mappings_md.name},
    Try{"cuda_ipcx_probe", Offer::probe, Offer::probe, Offer::builtins_name},
    Try{"cuda_ipcx_alias", Offer::builtins_name, Offer::builtins_name, Offer::nothing,
        alias_mappings_md.name}};

// The first name that the list has not refused. Empty unless this thread is trying names.
thread_local std::optional<Offer> not_refused;

} // namespace

std::vector<std::string_view> begin_offers(bool tries_names)
{
    std::vector<std::string_view> names;
    for (const Try& each : tries) {
        if (each.offer == Offer::own_name ||
            (tries_names && (each.offer != Offer::copy_probe || ucx.release->minor < 21))) {
            if (!each.mappings_md_name.empty()) {
                names.push_back(each.mappings_md_name);
            }
            names.push_back(each.md_name);
        }
    }
    names.insert(names.end(), {host_md.name, net_md.name});
    not_refused = tries_names ? std::optional(Offer::own_name) : std::nullopt;
    return names;
}

Offer offer_of(std::string_view md_name)
{
    const Offer turn = not_refused.value_or(Offer::own_name);
    for (const Try& each : tries) {
        if (md_name == each.md_name || md_name == each.mappings_md_name) {
            return each.turn == turn ? each.offer : Offer::nothing;
        }
    }
    if (md_name == net_md.name) { // It is the last to be opened.
        not_refused.reset();
    }
    return turn == Offer::probe ? Offer::nothing : turn;
}

void note_closing(Offer tried)
{
    const auto* each = std::ranges::find(tries, tried, &Try::offer);
    if (each != tries.end() && not_refused == each->turn) {
        not_refused = each->if_refused;
    }
}

} // namespace ipcx::uct
