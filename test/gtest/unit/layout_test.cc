// What src/uct declares of UCX's private structures, against the libuct in $IPCX_TEST_UCX_LIBDIR.
#include "compat/locate.h"
#include "compat/release.h"
#include "config.h"
#include "gtest/support/run_ranks.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <gtest/gtest.h>

#include <algorithm>

#ifdef HAVE_LIBDW
#include <dwarf.h>
#include <elfutils/libdw.h>
#endif

namespace ipcx::test {
namespace {

using namespace layout;

std::string libuct_path()
{
    const char* folder = std::getenv("IPCX_TEST_UCX_LIBDIR");
    if (folder == nullptr) {
        skip_test("IPCX_TEST_UCX_LIBDIR is not set");
    }
    return std::string(folder) + "/libuct.so.0";
}

// Only in a rank: UCX's constructors must not run in the process that forks the others.
const Release& installed_release()
{
    void* library = dlopen(libuct_path().c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr) {
        throw std::runtime_error(dlerror());
    }
    const char* why_not = "";
    const Release* release = recognise(library, why_not);
    if (release == nullptr) {
        throw std::runtime_error(std::string("libuct is not recognised: ") + why_not);
    }
    return *release;
}

#ifdef HAVE_LIBDW

struct Member {
    std::string name;
    size_t offset;
    size_t size;
};

class DebugInfo {
public:
    explicit DebugInfo(const std::string& path)
        : file_(checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), "open")),
          dwarf_(dwarf_begin(file_.get(), DWARF_C_READ), dwarf_end)
    {
        Dwarf_CU* unit = nullptr;
        Dwarf_Die root;
        while (dwarf_ &&
               dwarf_get_units(dwarf_.get(), unit, &unit, nullptr, nullptr, &root, nullptr) == 0) {
            std::ranges::for_each(children(root), [this](Dwarf_Die die) { index(die); });
        }
        if (!structures_.contains("uct_component")) {
            skip_test(path + " has no debug information");
        }
    }

    size_t size_of(const std::string& structure) const { return size_of(find(structure)); }

    std::vector<Member> members_of(const std::string& structure) const
    {
        std::vector<Member> members;
        for (Dwarf_Die member : children(find(structure))) {
            if (dwarf_tag(&member) == DW_TAG_member) {
                members.push_back({name_of(member), number(member, DW_AT_data_member_location),
                                   size_of(type_of(member))});
            }
        }
        return members;
    }

    std::optional<uint64_t> constant(const std::string& name) const
    {
        return constants_.contains(name) ? std::optional(constants_.at(name)) : std::nullopt;
    }

private:
    static std::vector<Dwarf_Die> children(Dwarf_Die parent)
    {
        std::vector<Dwarf_Die> all;
        Dwarf_Die child;
        for (int end = dwarf_child(&parent, &child); end == 0;
             end = dwarf_siblingof(&child, &child)) {
            all.push_back(child);
        }
        return all;
    }

    static std::string name_of(Dwarf_Die die)
    {
        const char* name = dwarf_diename(&die);
        return name != nullptr ? name : "";
    }

    static uint64_t number(Dwarf_Die die, unsigned name)
    {
        Dwarf_Attribute attribute;
        Dwarf_Word value = 0;
        dwarf_formudata(dwarf_attr(&die, name, &attribute), &value);
        return value;
    }

    static Dwarf_Die type_of(Dwarf_Die die)
    {
        Dwarf_Attribute attribute;
        dwarf_formref_die(dwarf_attr(&die, DW_AT_type, &attribute), &die);
        return die;
    }

    static size_t size_of(Dwarf_Die type)
    {
        Dwarf_Word size = 0;
        dwarf_aggregate_size(&type, &size);
        return size;
    }

    void index(Dwarf_Die die)
    {
        Dwarf_Die type = dwarf_tag(&die) == DW_TAG_typedef ? type_of(die) : die;
        if (dwarf_tag(&type) == DW_TAG_structure_type && dwarf_haschildren(&type) > 0) {
            structures_.emplace(name_of(die), type);
        } else if (dwarf_tag(&die) == DW_TAG_enumeration_type) {
            for (const Dwarf_Die& enumerator : children(die)) {
                constants_.emplace(name_of(enumerator), number(enumerator, DW_AT_const_value));
            }
        }
    }

    Dwarf_Die find(const std::string& structure) const
    {
        if (!structures_.contains(structure)) {
            throw std::runtime_error("libuct does not describe " + structure);
        }
        return structures_.at(structure);
    }

    Descriptor file_;
    std::unique_ptr<Dwarf, decltype(&dwarf_end)> dwarf_;
    std::map<std::string, Dwarf_Die> structures_;
    std::map<std::string, uint64_t> constants_;
};

#define MEMBER(Type, name) (Member{#name, offsetof(Type, name), sizeof(Type::name)})

std::vector<std::string> as_text(std::span<const Member> members)
{
    std::vector<std::string> lines;
    for (const Member& member : members) {
        lines.push_back(member.name + ": " + std::to_string(member.size) + " bytes at " +
                        std::to_string(member.offset));
    }
    return lines;
}

// ipcx allocates a whole structure, but sees only the start of one that UCX allocates.
enum class Extent { whole, start };

template <typename Ours>
void expect_layout(const DebugInfo& info, const std::string& structure, Extent extent,
                   const std::vector<Member>& ours)
{
    SCOPED_TRACE(structure);
    std::vector<Member> theirs = info.members_of(structure);
    if (extent == Extent::whole) {
        EXPECT_EQ(sizeof(Ours), info.size_of(structure));
    } else {
        theirs.resize(std::min(theirs.size(), ours.size()));
    }
    EXPECT_EQ(as_text(ours), as_text(theirs));
    EXPECT_LT(sizeof(Ours) - ours.back().offset - ours.back().size, alignof(Ours))
        << "a member is missing from this test";
}

void expect_our_structures(const DebugInfo& info)
{
    expect_layout<Component>(
        info, "uct_component", Extent::whole,
        {MEMBER(Component, name), MEMBER(Component, query_md_resources), MEMBER(Component, md_open),
         MEMBER(Component, cm_open), MEMBER(Component, rkey_unpack), MEMBER(Component, rkey_ptr),
         MEMBER(Component, rkey_release), MEMBER(Component, rkey_compare),
         MEMBER(Component, md_config), MEMBER(Component, cm_config), MEMBER(Component, tl_list),
         MEMBER(Component, list), MEMBER(Component, flags), MEMBER(Component, md_vfs_init)});
    expect_layout<Md>(info, "uct_md", Extent::whole, {MEMBER(Md, ops), MEMBER(Md, component)});
    expect_layout<DeviceResource>(info, "uct_tl_device_resource", Extent::whole,
                                  {MEMBER(DeviceResource, name), MEMBER(DeviceResource, type),
                                   MEMBER(DeviceResource, sys_device)});
    expect_layout<Transport>(info, "uct_tl", Extent::whole,
                             {MEMBER(Transport, name), MEMBER(Transport, query_devices),
                              MEMBER(Transport, iface_open), MEMBER(Transport, config),
                              MEMBER(Transport, list)});
    expect_layout<BaseIfaceHead>(
        info, "uct_base_iface", Extent::start,
        {MEMBER(BaseIfaceHead, super), MEMBER(BaseIfaceHead, internal_ops)});
    EXPECT_GE(iface_config_size, info.size_of("uct_iface_config"));
}

void expect_parameters(const DebugInfo& info)
{
    expect_layout<RkeyUnpackParams>(
        info, "uct_rkey_unpack_params", Extent::start,
        {MEMBER(RkeyUnpackParams, field_mask), MEMBER(RkeyUnpackParams, sys_device)});
    expect_layout<RegParams>(info, "uct_md_mem_reg_params", Extent::start,
                             {MEMBER(RegParams, field_mask), MEMBER(RegParams, flags)});
    expect_layout<DeregParams>(info, "uct_md_mem_dereg_params", Extent::start,
                               {MEMBER(DeregParams, field_mask), MEMBER(DeregParams, flags),
                                MEMBER(DeregParams, memh), MEMBER(DeregParams, comp)});
    std::vector addresses{MEMBER(AddressParams, field_mask), MEMBER(AddressParams, device_addr),
                          MEMBER(AddressParams, iface_addr)};
    expect_layout<AddressParams>(info, "uct_ep_is_connected_params", Extent::start, addresses);
    static_assert(offsetof(ReachableParams, addresses) == 0);
    addresses.push_back(MEMBER(ReachableParams, info_string));
    addresses.push_back(MEMBER(ReachableParams, info_string_length));
    expect_layout<ReachableParams>(info, "uct_iface_is_reachable_params", Extent::start, addresses);
}

void expect_attributes(const DebugInfo& info, const Release& release)
{
    expect_layout<MdAttr>(info, "uct_md_attr_v2_t", Extent::start,
                          {MEMBER(MdAttr, field_mask), MEMBER(MdAttr, max_alloc),
                           MEMBER(MdAttr, max_reg), MEMBER(MdAttr, flags),
                           MEMBER(MdAttr, reg_mem_types), MEMBER(MdAttr, reg_nonblock_mem_types),
                           MEMBER(MdAttr, cache_mem_types), MEMBER(MdAttr, gva_mem_types),
                           MEMBER(MdAttr, detect_mem_types), MEMBER(MdAttr, alloc_mem_types),
                           MEMBER(MdAttr, access_mem_types), MEMBER(MdAttr, dmabuf_mem_types),
                           MEMBER(MdAttr, reg_cost), MEMBER(MdAttr, component_name),
                           MEMBER(MdAttr, rkey_packed_size), MEMBER(MdAttr, local_cpus),
                           MEMBER(MdAttr, exported_mkey_packed_size), MEMBER(MdAttr, global_id),
                           MEMBER(MdAttr, reg_alignment)});
    expect_layout<PerfAttr>(
        info, "uct_perf_attr_t", Extent::start,
        {MEMBER(PerfAttr, field_mask), MEMBER(PerfAttr, operation),
         MEMBER(PerfAttr, local_memory_type), MEMBER(PerfAttr, remote_memory_type),
         MEMBER(PerfAttr, local_sys_device), MEMBER(PerfAttr, remote_sys_device),
         MEMBER(PerfAttr, send_pre_overhead), MEMBER(PerfAttr, send_post_overhead),
         MEMBER(PerfAttr, recv_overhead), MEMBER(PerfAttr, bandwidth),
         MEMBER(PerfAttr, path_bandwidth), MEMBER(PerfAttr, latency),
         MEMBER(PerfAttr, max_inflight_eps), MEMBER(PerfAttr, flags)});
    if (release.minor < 22) {
        return;
    }
    const std::vector<Member> attributes = info.members_of("uct_iface_attr_v2_t");
    for (size_t index = 0; index < release.iface_attributes.size(); ++index) {
        EXPECT_EQ(attributes.at(1 + index).name, release.iface_attributes[index]);
        EXPECT_EQ(attributes.at(1 + index).offset,
                  offsetof(IfaceAttrV2, values) + index * sizeof(uint64_t));
    }
    static_assert(offsetof(MemAttr, first_version) == 0);
    EXPECT_EQ(sizeof(MemAttr::first_version), info.size_of("uct_md_mem_attr"));
    std::vector<Member> members = info.members_of("uct_md_mem_attr");
    members.push_back(MEMBER(MemAttr, mem_flags));
    expect_layout<MemAttr>(info, "uct_md_mem_attr_v2", Extent::start, members);
}

void expect_flags(const DebugInfo& info, const Release& release)
{
    using Flags = std::map<std::string, uint64_t>;
    Flags flags{{"UCT_MD_FLAG_LAST", MdAttr::invalidate_rma}, // Where the private flags begin.
                {"UCT_MD_MEM_REG_FIELD_FLAGS", RegParams::has_flags},
                {"UCT_MD_MEM_DEREG_FIELD_MEMH", DeregParams::has_memh},
                {"UCT_MD_MEM_DEREG_FIELD_FLAGS", DeregParams::has_flags},
                {"UCT_MD_MEM_DEREG_FIELD_COMPLETION", DeregParams::has_completion},
                {"UCT_MD_MEM_DEREG_FLAG_INVALIDATE", DeregParams::invalidate},
                {"UCT_EP_OP_GET_ZCOPY", PerfAttr::get_zcopy},
                {"UCT_PERF_ATTR_FIELD_OPERATION", PerfAttr::has_operation},
                {"UCT_PERF_ATTR_FIELD_LOCAL_MEMORY_TYPE", PerfAttr::has_local_memory_type},
                {"UCT_PERF_ATTR_FIELD_SEND_PRE_OVERHEAD", PerfAttr::wants_send_pre_overhead},
                {"UCT_PERF_ATTR_FIELD_SEND_POST_OVERHEAD", PerfAttr::wants_send_post_overhead},
                {"UCT_PERF_ATTR_FIELD_RECV_OVERHEAD", PerfAttr::wants_recv_overhead},
                {"UCT_PERF_ATTR_FIELD_BANDWIDTH", PerfAttr::wants_bandwidth},
                {"UCT_PERF_ATTR_FIELD_PATH_BANDWIDTH", PerfAttr::wants_path_bandwidth},
                {"UCT_PERF_ATTR_FIELD_LATENCY", PerfAttr::wants_latency},
                {"UCT_PERF_ATTR_FIELD_MAX_INFLIGHT_EPS", PerfAttr::wants_max_inflight_eps},
                {"UCT_PERF_ATTR_FIELD_FLAGS", PerfAttr::wants_flags},
                {"UCT_EP_IS_CONNECTED_FIELD_DEVICE_ADDR", AddressParams::has_device_addr},
                {"UCT_EP_IS_CONNECTED_FIELD_IFACE_ADDR", AddressParams::has_iface_addr},
                {"UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR", AddressParams::has_device_addr},
                {"UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR", AddressParams::has_iface_addr},
                {"UCT_IFACE_IS_REACHABLE_FIELD_INFO_STRING", ReachableParams::has_info_string},
                {"UCT_IFACE_IS_REACHABLE_FIELD_INFO_STRING_LENGTH",
                 ReachableParams::has_info_string_length}};
    if (release.minor >= 22) {
        const uint64_t last = uint64_t{1} << (release.iface_attributes.size() - 1);
        flags.insert({{"UCT_MD_MEM_ATTR_V2_FIELD_MEM_FLAGS", MemAttr::wants_mem_flags},
                      {"UCT_IFACE_ATTR_FIELD_MAX_PUT_SGL_ZCOPY_COUNT", 1},
                      {"UCT_IFACE_ATTR_FIELD_CAP_FLAGS", last}});
    }
    for (const auto& [name, ours] : flags) {
        EXPECT_EQ(info.constant(name), ours) << name;
    }

    // libuct does not use these itself, so only some builds describe them.
    for (const auto& [name, ours] :
         Flags{{"UCT_MD_FLAG_INVALIDATE_RMA", MdAttr::invalidate_rma},
               {"UCT_MD_FLAG_INVALIDATE_AMO", MdAttr::invalidate_amo},
               {"UCT_MD_FLAG_MEMTYPE_COPY", MdAttr::memtype_copy},
               {"UCT_RKEY_UNPACK_FIELD_SYS_DEVICE", RkeyUnpackParams::has_sys_device}}) {
        EXPECT_EQ(info.constant(name).value_or(ours), ours) << name;
    }
}

void expect_slots(const DebugInfo& info, const std::string& table, Names names, Extent extent)
{
    std::vector<Member> ours;
    for (const char* name : names) {
        ours.push_back({name, ours.size() * sizeof(Slot), sizeof(Slot)});
    }
    std::vector<Member> theirs = info.members_of(table);
    EXPECT_LE(theirs.size(), OpsTable::size) << table;
    if (extent == Extent::start) {
        theirs.resize(std::min(theirs.size(), ours.size()));
    }
    EXPECT_EQ(as_text(ours), as_text(theirs)) << table;
}

TEST(Layout, IsThatOfLibuctsDebugInformation)
{
    run_ranks(1, [](Rank&) {
        const Release& release = installed_release();
        const DebugInfo info(libuct_path());
        SCOPED_TRACE(std::string("UCX ") + release.name);
        expect_our_structures(info);
        expect_parameters(info);
        expect_attributes(info, release);
        expect_flags(info, release);
        expect_slots(info, "uct_iface_internal_ops", release.iface_ops, Extent::whole);
        expect_slots(info, "uct_md_ops", release.md_ops, Extent::start);
    });
}

#else

TEST(Layout, IsThatOfLibuctsDebugInformation)
{
    GTEST_SKIP() << "built without libdw";
}

#endif

TEST(Layout, TheInstalledReleaseIsRecognised)
{
    run_ranks(1, [](Rank&) { EXPECT_GE(installed_release().minor, 19); });
}

TEST(Layout, AnotherLibraryIsNotRecognised)
{
    const Library library = library_at(reinterpret_cast<void*>(&std::terminate));
    ASSERT_TRUE(library);
    const char* why_not = "";
    EXPECT_EQ(recognise(library.get(), why_not), nullptr);
    EXPECT_TRUE(std::string_view(why_not).starts_with("it is not UCX")) << why_not;
}

TEST(Layout, NoOtherReleasesAttributesPassForTheInstalledOnes)
{
    run_ranks(1, [](Rank&) {
        const Release& installed = installed_release();
        const Library library(dlopen(libuct_path().c_str(), RTLD_LAZY));
        for (const Release& release : known_releases()) {
            if (installed.minor >= 22 && release.minor >= 22) {
                EXPECT_EQ(has_attribute_order(library.get(), release), &release == &installed)
                    << release.name;
            }
        }
    });
}

// This program exports what tells UCX 1.19 apart, with dispatchers that call these slots.
std::map<std::string, size_t> dispatched_slots;

ucs_status_t dispatch(const Slot* slots, const char* op)
{
    return reinterpret_cast<ucs_status_t (*)()>(slots[dispatched_slots.at(op)])();
}

TEST(Layout, AReleasesSymbolsWithAnotherSlotOrderAreNotRecognised)
{
    const Release& imitated = known_releases().front();
    for (const Names names : {imitated.iface_ops, imitated.md_ops}) {
        for (size_t slot = 0; slot < names.size(); ++slot) {
            dispatched_slots[names[slot]] = slot;
        }
    }
    const Library program(dlopen(nullptr, RTLD_LAZY));
    const char* why_not = "";
    ASSERT_EQ(recognise(program.get(), why_not), &imitated) << why_not;

    for (const char* op : {"iface_estimate_perf", "iface_is_reachable_v2", "ep_is_connected",
                           "mem_dereg", "mkey_pack", "detect_memory_type"}) {
        ++dispatched_slots[op];
        EXPECT_EQ(recognise(program.get(), why_not), nullptr) << op;
        EXPECT_TRUE(std::string_view(why_not).starts_with("its tables")) << why_not;
        --dispatched_slots[op];
    }
}

} // namespace

#define IMITATE(dispatcher, op, Object, slots)                                                     \
    ucs_status_t imitated_##op(const Object* object) asm(#dispatcher);                             \
    ucs_status_t imitated_##op(const Object* object)                                               \
    {                                                                                              \
        return dispatch(slots, #op);                                                               \
    }

IMITATE(uct_iface_estimate_perf, iface_estimate_perf, BaseIfaceHead, object->internal_ops)
IMITATE(uct_iface_is_reachable_v2, iface_is_reachable_v2, BaseIfaceHead, object->internal_ops)
IMITATE(uct_ep_is_connected, ep_is_connected, uct_ep_t,
        reinterpret_cast<const BaseIfaceHead*>(object->iface)->internal_ops)
IMITATE(uct_md_mem_dereg_v2, mem_dereg, Md, object->ops)
IMITATE(uct_md_mkey_pack_v2, mkey_pack, Md, object->ops)
IMITATE(uct_md_detect_memory_type, detect_memory_type, Md, object->ops)
IMITATE(uct_rkey_unpack_v2, rkey_unpack, Md, object->ops)

} // namespace ipcx::test
