#include "uct/offer.h"

#include "uct/md.h"

#include <optional>

namespace ipcx::uct {
namespace {

constexpr std::string_view copy_probe_md_name = "cuda_ipcx_copy";
constexpr std::string_view probe_md_name = "cuda_ipcx_probe";
// The first of `md_kinds` once more.
constexpr std::string_view alias_md_name = "cuda_ipcx_alias";

// The first name that the list has not refused. Empty unless this thread is trying names.
thread_local std::optional<Offer> not_refused;

} // namespace

std::vector<std::string_view> begin_offers(bool tries_names)
{
    std::vector<std::string_view> names;
    names.reserve(md_kinds.size() + 3);
    for (const MdKind& kind : md_kinds) {
        names.push_back(kind.name);
    }
    not_refused.reset();
    if (tries_names) {
        names.insert(names.begin() + 1, {probe_md_name, alias_md_name});
        if (ucx.release->minor < 21) {
            names.insert(names.begin(), copy_probe_md_name);
        }
        not_refused = Offer::own_name;
    }
    return names;
}

Offer offer_of(std::string_view md_name)
{
    if (md_name == copy_probe_md_name) {
        return Offer::copy_probe;
    }
    const Offer offer = not_refused.value_or(Offer::own_name);
    if (md_name == md_kinds.back().name) {
        not_refused.reset();
    }
    const bool is_its_turn = md_name == alias_md_name
                                 ? offer == Offer::builtins_name
                                 : (md_name == probe_md_name) == (offer == Offer::probe);
    return is_its_turn ? offer : Offer::nothing;
}

void note_closing(Offer tried)
{
    if (not_refused && tried == Offer::copy_probe) {
        not_refused = Offer::nothing;
    } else if (not_refused == tried && tried < Offer::nothing) {
        not_refused = static_cast<Offer>(static_cast<uint8_t>(tried) + 1);
    }
}

} // namespace ipcx::uct
