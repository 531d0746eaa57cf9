#include "uct/component.h"

#include "interpose/builtin.h"
#include "interpose/builtin_keys.h"
#include "interpose/neighbours.h"
#include "interpose/ucp_records.h"
#include "uct/md.h"
#include "uct/probe.h"
#include "uct/selection.h"
#include "uct/transport.h"
#include "uct/worker.h"
#include "util/log.h"

namespace ipcx::uct {
namespace {

layout::Component component;
layout::Transport transport;
layout::Transport transport_as_builtin;
layout::Transport probe_transport;
layout::Transport copy_probe_transport;

// Not at registration, which may come before the built-in's.
void meet_builtin(bool replace)
{
    static std::once_flag once;
    std::call_once(once, [replace] {
        interpose::watch_neighbours(Worker::meet);
        if (replace) {
            interpose::silence_builtin();
        } else {
            interpose::watch_builtin();
        }
    });
}

ucs_status_t query_md_resources(layout::Component* /*self*/, uct_md_resource_desc_t** resources,
                                unsigned* count)
{
    *resources = nullptr;
    *count = 0;
    // A failure here would fail ucp_init.
    guarded("cannot start", [&] {
        const Settings settings = read_settings();
        const Selection selection = select(settings);
        if (selection == Selection::stay_out) {
            return UCS_OK;
        }
        meet_builtin(settings.replace_builtin);
        const std::vector names = begin_offers(selection == Selection::try_names);
        const std::span all = allocate_for_ucx<uct_md_resource_desc_t>(names.size());
        for (size_t i = 0; i < all.size(); ++i) {
            names[i].copy(all[i].md_name, sizeof(all[i].md_name) - 1);
        }
        *resources = all.data();
        *count = all.size();
        return UCS_OK;
    });
    return UCS_OK;
}

ucs_status_t rkey_unpack(layout::Component* /*component*/, const void* packed,
                         const layout::RkeyUnpackParams* params, uct_rkey_t* key, void** handle)
{
    const bool has_hint = (params->field_mask & layout::RkeyUnpackParams::has_sys_device) != 0;
    Runtime* runtime = Runtime::current();
    importer::RkeyHandle rkey =
        runtime == nullptr
            ? nullptr
            : runtime->dispatcher.importer.unpack(packed, has_hint ? device_of(params->sys_device)
                                                                   : cuda::no_device);
    interpose::note_own_key(packed, rkey && !rkey->is_own() &&
                                        rkey->packed().handle_type != HandleType::unshareable &&
                                        (!rkey->needs_proxy() || rkey->may_be_mapped_later()));
    if (!rkey) {
        // UCP then stages the data. After any other error its sender would wait for ever.
        return UCS_ERR_UNREACHABLE;
    }
    *handle = nullptr;
    *key = reinterpret_cast<uct_rkey_t>(rkey.release());
    return UCS_OK;
}

ucs_status_t rkey_release(layout::Component* /*component*/, uct_rkey_t key, void* /*handle*/)
{
    reinterpret_cast<importer::UnpackedRkey*>(key)->release();
    return UCS_OK;
}

ucs_status_t rkey_ptr(layout::Component* /*component*/, uct_rkey_t key, void* /*handle*/,
                      uint64_t remote, void** pointer)
{
    try {
        *pointer = reinterpret_cast<void*>(
            Runtime::lend_pointer(*reinterpret_cast<importer::UnpackedRkey*>(key), {remote, 1}));
        return UCS_OK;
    } catch (...) {
        const Error error = current_error();
        IPCX_LOG(diag, "no pointer to a peer's memory: %s", error.what());
        return to_ucs(error.status());
    }
}

} // namespace

void register_component()
{
    use_plugin_path();
    std::string_view("cuda_ipcx").copy(component.name, sizeof(component.name) - 1);
    component.query_md_resources = query_md_resources;
    component.md_open = md_open;
    component.cm_open = reinterpret_cast<layout::Slot>(unsupported);
    component.rkey_unpack = rkey_unpack;
    component.rkey_ptr = rkey_ptr;
    component.rkey_release = rkey_release;
    component.rkey_compare = ucx.uct_base_rkey_compare;
    component.md_config = md_config_entry();
    component.cm_config = {"", "", nullptr, 0, {}, 0};
    component.md_vfs_init = [](uct_md_h) {};
    // The flags stay clear. With RKEY_PTR among them, UCP would read GPU memory with the CPU.
    ucs_list_head_init(&component.tl_list);
    transport = make_transport("cuda_ipcx");
    transport_as_builtin = make_transport("cuda_ipc");
    probe_transport = make_probe_transport(Offer::probe);
    copy_probe_transport = make_probe_transport(Offer::copy_probe);

    ucx.uct_component_register(&component);
    ucx.uct_tl_register(&component, &transport);
    // UCX would list the settings once more for each transport that is registered with it.
    ucs_list_add_tail(&component.tl_list, &transport_as_builtin.list);
    ucs_list_add_tail(&component.tl_list, &probe_transport.list);
    ucs_list_add_tail(&component.tl_list, &copy_probe_transport.list);
    interpose::put_component_first(component);
}

} // namespace ipcx::uct
