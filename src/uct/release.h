// The UCX releases that ipcx knows, and how to tell them apart. libuct has no version function.
#pragma once

#include "uct/layout.h"

#include <array>
#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>

namespace ipcx::uct {

using Names = std::span<const char* const>;

struct Release {
    const char* name;
    int minor;
    Names has_symbols;
    Names lacks_symbols;
    Names iface_ops;              // The members of uct_iface_internal_ops, in order.
    Names md_ops;                 // Those of uct_md_ops.
    Names iface_attributes{};     // The first members of uct_iface_attr_v2_t, after its mask.
    size_t zeroed_attributes = 0; // How many of its members uct_iface_base_query_v2 answers for.

    [[nodiscard]] bool has_iface_op(std::string_view op) const;
};

std::span<const Release> known_releases();

// uct_iface_attr_v2_t has changed in place. libuct's default query shows its order, by clearing
// just what it is asked for.
bool has_attribute_order(void* library, const Release& release);

// `library` is a handle of libuct. Gives null for a release that is not known, and says why.
const Release* recognise(void* library, const char*& why_not);

// Functions in one release's order. Any other slot, and some spare ones after the last, answer
// "unsupported".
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

// In one of UCX's own tables, which are writable. Returns the function that was there.
template <typename Pointer>
Pointer replace_slot(const layout::Slot* table, size_t slot, Pointer replacement)
{
    return reinterpret_cast<Pointer>(std::exchange(const_cast<layout::Slot*>(table)[slot],
                                                   reinterpret_cast<layout::Slot>(replacement)));
}

ucs_status_t unsupported();

} // namespace ipcx::uct
