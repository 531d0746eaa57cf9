#include "compat/release.h"

#include <dlfcn.h>

#include <algorithm>
#include <utility>

namespace ipcx {
namespace {

constexpr std::array iface_ops_1_19{
    "iface_estimate_perf", "iface_vfs_refresh",     "ep_query",       "ep_invalidate",
    "ep_connect_to_ep_v2", "iface_is_reachable_v2", "ep_is_connected"};
constexpr std::array iface_ops_1_20{
    "iface_query_v2",  "iface_estimate_perf", "iface_vfs_refresh",   "iface_mem_element_pack",
    "ep_query",        "ep_invalidate",       "ep_connect_to_ep_v2", "iface_is_reachable_v2",
    "ep_is_connected", "ep_get_device_ep"};
constexpr std::array iface_ops_1_21{
    "iface_estimate_perf", "iface_vfs_refresh",     "ep_query",        "ep_invalidate",
    "ep_connect_to_ep_v2", "iface_is_reachable_v2", "ep_is_connected", "ep_get_device_ep"};
constexpr std::array iface_ops_1_22{
    "iface_query_v2",   "iface_estimate_perf", "iface_vfs_refresh",     "ep_query",
    "ep_invalidate",    "ep_connect_to_ep_v2", "iface_is_reachable_v2", "ep_is_connected",
    "ep_get_device_ep", "ep_put_sgl_zcopy"};

constexpr std::array iface_ops_1_23{
    "iface_query_v2",   "iface_estimate_perf", "iface_vfs_refresh",     "ep_query",
    "ep_invalidate",    "ep_connect_to_ep_v2", "iface_is_reachable_v2", "ep_is_connected",
    "ep_get_device_ep", "ep_put_sgl_zcopy",    "ep_get_sgl_zcopy",      "ep_outstanding_purge"};

constexpr std::array iface_attributes_1_22{"max_put_sgl_zcopy_count", "cap"};
constexpr std::array iface_attributes_1_23{"max_put_sgl_zcopy_count", "max_get_sgl_zcopy_count",
                                           "cap"};

// Later releases only append to these.
constexpr std::array md_ops{"close",      "query",      "mem_alloc",         "mem_free",
                            "mem_advise", "mem_reg",    "mem_dereg",         "mem_query",
                            "mkey_pack",  "mem_attach", "detect_memory_type"};

constexpr std::array has_1_19{"uct_rkey_unpack_v2"};
constexpr std::array lacks_1_19{"uct_ep_get_device_ep", "uct_iface_query_v2"};
constexpr std::array has_1_20{"uct_iface_mem_element_pack", "uct_iface_query_v2"};
constexpr std::array lacks_1_20{"uct_md_mem_elem_pack"};
constexpr std::array has_1_21{"uct_md_mem_elem_pack"};
constexpr std::array lacks_1_21{"uct_iface_query_v2", "uct_md_mem_query_v2"};
constexpr std::array has_1_22{"uct_ep_put_sgl_zcopy", "uct_md_mem_query_v2"};
constexpr std::array lacks_1_22{"uct_ep_get_sgl_zcopy"};
constexpr std::array has_1_23{"uct_ep_get_sgl_zcopy", "uct_ep_outstanding_purge",
                              "uct_iface_query_v2_init"};

constexpr std::array releases{
    Release{"1.19", 19, has_1_19, lacks_1_19, iface_ops_1_19, md_ops},
    Release{"1.20", 20, has_1_20, lacks_1_20, iface_ops_1_20, md_ops},
    Release{"1.21", 21, has_1_21, lacks_1_21, iface_ops_1_21, md_ops},
    Release{"1.22", 22, has_1_22, lacks_1_22, iface_ops_1_22, md_ops, iface_attributes_1_22, 4},
    Release{"1.23", 23, has_1_23, {}, iface_ops_1_23, md_ops, iface_attributes_1_23, 3}};

thread_local size_t slot_called;

template <size_t Index>
ucs_status_t record_call()
{
    slot_called = Index;
    return UCS_ERR_UNSUPPORTED;
}

template <size_t... Indexes>
auto recording_slots(std::index_sequence<Indexes...> /*indexes*/)
{
    return std::array{reinterpret_cast<layout::Slot>(&record_call<Indexes>)...};
}

// Symbols can mislead, as on a development branch. libuct's own dispatchers show the real order.
bool has_slot_order(void* library, const Release& release)
{
    const auto slots = recording_slots(std::make_index_sequence<OpsTable::size>());
    layout::BaseIfaceHead iface{{}, slots.data()};
    uct_ep_t ep{&iface.super};
    layout::Md md{slots.data(), nullptr};

    const auto reaches = [&](const char* dispatcher, void* object, Names order,
                             std::string_view op) {
        using Dispatcher = ucs_status_t (*)(void*, void*, void*, void*, void*, void*);
        const auto dispatch = reinterpret_cast<Dispatcher>(dlsym(library, dispatcher));
        std::array<uint64_t, 128> blank{}; // As parameters, it has no field set.
        slot_called = slots.size();
        if (dispatch != nullptr) {
            dispatch(object, &blank, &blank, &blank, &blank, &blank);
        }
        return slot_called < order.size() && order[slot_called] == op;
    };
    const auto reaches_if_listed = [&](const char* dispatcher, std::string_view op) {
        return !release.has_iface_op(op) || reaches(dispatcher, &ep, release.iface_ops, op);
    };
    return reaches_if_listed("uct_ep_put_sgl_zcopy", "ep_put_sgl_zcopy") &&
           reaches_if_listed("uct_ep_get_sgl_zcopy", "ep_get_sgl_zcopy") &&
           reaches("uct_iface_estimate_perf", &iface, release.iface_ops, "iface_estimate_perf") &&
           reaches("uct_iface_is_reachable_v2", &iface, release.iface_ops,
                   "iface_is_reachable_v2") &&
           reaches("uct_ep_is_connected", &ep, release.iface_ops, "ep_is_connected") &&
           reaches("uct_md_mem_dereg_v2", &md, release.md_ops, "mem_dereg") &&
           reaches("uct_md_mkey_pack_v2", &md, release.md_ops, "mkey_pack") &&
           reaches("uct_md_detect_memory_type", &md, release.md_ops, "detect_memory_type");
}

} // namespace

bool has_attribute_order(void* library, const Release& release)
{
    using Query = ucs_status_t (*)(uct_iface_h, layout::IfaceAttrV2*);
    const auto query = reinterpret_cast<Query>(dlsym(library, "uct_iface_base_query_v2"));
    const auto clears_only = [&](size_t index) {
        layout::BaseIfaceHead iface{};
        layout::IfaceAttrV2 attributes{.field_mask = uint64_t{1} << index, .values = {}};
        std::ranges::fill(attributes.values, 1);
        return query != nullptr && query(&iface.super, &attributes) == UCS_OK &&
               attributes.values[index] == 0 && std::ranges::count(attributes.values, 0) == 1;
    };
    // 1.22 and 1.23 first differ at the fourth member, and 1.22 logs an error if asked for a fifth.
    constexpr size_t probed = 4;
    for (size_t index = 0; index < probed && !release.iface_attributes.empty(); ++index) {
        if (clears_only(index) != (index < release.zeroed_attributes)) {
            return false;
        }
    }
    return true;
}

bool Release::has_iface_op(std::string_view op) const
{
    return std::ranges::find(iface_ops, op) != iface_ops.end();
}

std::span<const Release> known_releases()
{
    return releases;
}

const Release* recognise(void* library, const char*& why_not)
{
    const auto exported = [&](const char* symbol) { return dlsym(library, symbol) != nullptr; };
    why_not = "it is not UCX 1.19 to 1.23";
    for (const Release& release : releases) {
        if (std::ranges::all_of(release.has_symbols, exported) &&
            std::ranges::none_of(release.lacks_symbols, exported)) {
            if (has_slot_order(library, release) && has_attribute_order(library, release)) {
                return &release;
            }
            why_not =
                "its tables of functions or attributes are not in the order of any known release";
        }
    }
    return nullptr;
}

OpsTable::OpsTable(Names order, std::initializer_list<Op> ops)
{
    slots_.fill(reinterpret_cast<layout::Slot>(&unsupported));
    for (size_t slot = 0; slot < order.size(); ++slot) {
        if (const auto* op = std::ranges::find(ops, order[slot], &Op::name); op != ops.end()) {
            slots_[slot] = op->function;
        }
    }
}

ucs_status_t unsupported()
{
    return UCS_ERR_UNSUPPORTED;
}

} // namespace ipcx
