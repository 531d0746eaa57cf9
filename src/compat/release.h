// The UCX releases that ipcx knows, and how to tell them apart. libuct has no version function.
#pragma once

#include "compat/layout.h"

#include <array>
#include <initializer_list>
#include <span>
#include <string_view>

namespace ipcx {

using Names = std::span<const char* const>;

// What differs between the releases of UCX that ipcx knows.
struct Release {
    const char* name;
    int minor;
    // libuct exports all of `has_symbols` in this release, and none of `lacks_symbols`.
    Names has_symbols;
    Names lacks_symbols;
    Names iface_ops;          // The members of uct_iface_internal_ops, in order.
    Names md_ops;             // The first members of uct_md_ops, in order.
    Names iface_attributes{}; // The first members of uct_iface_attr_v2_t, after its mask.
    // The number of members of uct_iface_attr_v2_t, counted from the first after the mask, that
    // uct_iface_base_query_v2 can clear. The number can be larger than the length of
    // `iface_attributes`.
    size_t zeroed_attributes = 0;

    [[nodiscard]] bool has_iface_op(std::string_view op) const;
};

std::span<const Release> known_releases();

// Whether the libuct in `library` orders uct_iface_attr_v2_t as `release` says. That order has
// changed between releases. libuct's default query, uct_iface_base_query_v2, reveals the order by
// clearing just the members that are asked for.
bool has_attribute_order(void* library, const Release& release);

// Returns the release of `library`, which is a handle of libuct. For a release that ipcx does not
// know, the call returns null and sets `why_not`.
const Release* recognise(void* library, const char*& why_not);

// A table of ipcx's functions for UCT, in the order that one release of UCX expects. A slot for
// which ipcx gives no function answers "unsupported", and so do some spare slots after the last.
class OpsTable {
public:
    struct Op {
        template <typename Function>
        Op(std::string_view slot_name, Function* slot_function)
            : name(slot_name), function(reinterpret_cast<layout::Slot>(slot_function))
        {
        }

        std::string_view name;
        layout::Slot function;
    };

    OpsTable(Names order, std::initializer_list<Op> ops);

    [[nodiscard]] const layout::Slot* slots() const { return slots_.data(); }

    static constexpr size_t size = 24;

private:
    std::array<layout::Slot, size> slots_{};
};

// The function for every slot that ipcx does not implement.
ucs_status_t unsupported();

} // namespace ipcx
