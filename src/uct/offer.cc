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
};

// In the order in which UCP opens them. The first is only for UCX before 1.21.
constexpr std::array tries{
    Try{"cuda_ipcx_copy", Offer::copy_probe, Offer::own_name, Offer::nothing},
    Try{md_kinds.front().name, Offer::own_name, Offer::own_name, Offer::probe},
    Try{"cuda_ipcx_probe", Offer::probe, Offer::probe, Offer::builtins_name},
    Try{"cuda_ipcx_alias", Offer::builtins_name, Offer::builtins_name, Offer::nothing}};

// The first name that the list has not refused. Empty unless this thread is trying names.
thread_local std::optional<Offer> not_refused;

} // namespace

std::vector<std::string_view> begin_offers(bool tries_names)
{
    std::vector<std::string_view> names;
    for (const Try& each : tries) {
        if (each.offer == Offer::own_name ||
            (tries_names && (each.offer != Offer::copy_probe || ucx.release->minor < 21))) {
            names.push_back(each.md_name);
        }
    }
    for (const MdKind& kind : std::span(md_kinds).subspan(1)) {
        names.push_back(kind.name);
    }
    not_refused = tries_names ? std::optional(Offer::own_name) : std::nullopt;
    return names;
}

Offer offer_of(std::string_view md_name)
{
    const Offer turn = not_refused.value_or(Offer::own_name);
    if (const auto* each = std::ranges::find(tries, md_name, &Try::md_name); each != tries.end()) {
        return each->turn == turn ? each->offer : Offer::nothing;
    }
    if (md_name == md_kinds.back().name) {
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
