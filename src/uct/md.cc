#include "uct/md.h"

#include "cuda/device.h"
#include "interpose/builtin.h"
#include "uct/completion.h"
#include "uct/mapping_note.h"
#include "uct/memory_type.h"
#include "uct/probe.h"
#include "uct/settings.h"

#include <cstring>

namespace ipcx::uct {
namespace {

using exporter::Memh;

Span span_of(const void* address, size_t length)
{
    return {reinterpret_cast<uintptr_t>(address), length};
}

void md_close(uct_md_h md)
{
    if (Md::of(md).kind.first_device == Device::cuda) {
        note_closing(Md::of(md).offer);
    }
    delete &Md::of(md);
}

ucs_status_t md_query(uct_md_h md, layout::MdAttr* attributes)
{
    constexpr uint64_t gpu_memory = UCS_BIT(UCS_MEMORY_TYPE_CUDA);
    constexpr uint64_t managed_memory = UCS_BIT(UCS_MEMORY_TYPE_CUDA_MANAGED); // Pools too.
    constexpr uint64_t host_memory = UCS_BIT(UCS_MEMORY_TYPE_HOST);
    // Without the INVALIDATE flags, endpoints with error handling would skip the transport. Without
    // RKEY_PTR, UCP would use it for its own copies between host and GPU.
    attributes->flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY | UCT_MD_FLAG_RKEY_PTR |
                        layout::MdAttr::memtype_copy;
    if (Md::of(md).kind.first_device != Device::host) {
        attributes->flags |= UCT_MD_FLAG_INVALIDATE | layout::MdAttr::invalidate_rma |
                             layout::MdAttr::invalidate_amo;
    }
    const bool is_for_host = is_for_host_memory(Md::of(md).kind.first_device);
    // UCP asserts that what a message registers can be cached.
    attributes->reg_mem_types = attributes->cache_mem_types =
        is_for_host ? host_memory : gpu_memory | managed_memory;
    attributes->detect_mem_types = is_for_host ? 0 : gpu_memory;
    // Else UCP would take 512 MiB of GPU memory for fragments to reach the other types through.
    // But UCX 1.19 asks for prices without naming the type, so ipcx could not keep messages of
    // those types eager.
    attributes->access_mem_types =
        gpu_memory | (ucx.release->minor >= 20 ? managed_memory | host_memory : 0);
    attributes->max_reg = SIZE_MAX;
    attributes->reg_alignment = 1;
    attributes->rkey_packed_size = is_for_host ? short_key_size : packed_key_size;
    if (Md::of(md).kind.first_device == Device::mappings) {
        attributes->flags = UCT_MD_FLAG_REG;
        attributes->reg_mem_types = host_memory | managed_memory | gpu_memory;
        attributes->cache_mem_types = attributes->access_mem_types = 0;
        attributes->rkey_packed_size = 0;
    }
    std::memset(&attributes->local_cpus, 0xff, sizeof(attributes->local_cpus));
    return UCS_OK;
}

bool has_flags(const layout::RegParams& params, uint64_t flags)
{
    return (params.field_mask & layout::RegParams::has_flags) != 0 &&
           (params.flags & flags) == flags;
}

// ucp_mem_map hides errors only where UCP's cache merges registrations, and no message asks for
// atomics.
bool is_for_a_message(const layout::RegParams& params)
{
    return has_flags(params, UCT_MD_MEM_FLAG_HIDE_ERRORS) &&
           !has_flags(params, UCT_MD_MEM_ACCESS_REMOTE_ATOMIC);
}

ucs_status_t mem_reg(uct_md_h md, void* address, size_t length, const layout::RegParams* params,
                     uct_mem_h* registered)
{
    return guarded("cannot register memory", [&] {
        ChannelDispatcher& dispatcher = Md::of(md).runtime->dispatcher;
        const Span span = span_of(address, length);
        const Memh::Use use{is_for_a_message(*params),
                            is_for_host_memory(Md::of(md).kind.first_device)};
        auto memh = std::make_unique<Memh>(dispatcher.exporter.credentials(), span, use);
        if (Md::of(md).kind.first_device == Device::mappings &&
            !Md::of(md).runtime->is_inherited()) {
            dispatcher.exporter.registrations().add_user_mapping(memh->id(), span);
        }
        *registered = memh.release();
        return UCS_OK;
    });
}

ucs_status_t mem_dereg(uct_md_h md, const layout::DeregParams* params)
{
    using Params = layout::DeregParams;
    const auto has = [&](uint64_t field) { return (params->field_mask & field) != 0; };
    const bool invalidates = has(Params::has_flags) && (params->flags & Params::invalidate) != 0;
    if (!has(Params::has_memh) || params->memh == nullptr ||
        (invalidates && (!has(Params::has_completion) || params->comp == nullptr))) {
        return UCS_ERR_INVALID_PARAM;
    }
    const std::unique_ptr<Memh> memh(static_cast<Memh*>(params->memh));
    if (Runtime& runtime = *Md::of(md).runtime; !runtime.is_inherited()) {
        exporter::Registrations& registrations = runtime.dispatcher.exporter.registrations();
        runtime.wait_for_requests(Md::of(md).kind.first_device == Device::mappings
                                      ? registrations.remove_user_mapping(memh->id())
                                      : registrations.remove(memh->id()));
        if (invalidates && memh->has_keys()) {
            runtime.invalidate(*memh);
        }
    }
    if (invalidates) {
        complete(params->comp, Status::ok); // UCP expects that before this call returns.
    }
    return UCS_OK;
}

ucs_status_t mkey_pack(uct_md_h md, uct_mem_h handle, void* address, size_t length,
                       const void* /*params*/, void* packed)
{
    // A registration may cover more or less than the buffer. The first version of this call names
    // no buffer.
    auto& memh = *static_cast<Memh*>(handle);
    const Span buffer = address == nullptr ? memh.span() : span_of(address, length);
    if (const Device domain = Md::of(md).kind.first_device; domain == Device::mappings) {
        note_user_mapping(memh.id(), buffer);
    } else {
        Md::of(md).runtime->dispatcher.exporter.pack(memh, buffer, packed,
                                                     take_user_mapping(domain, buffer));
    }
    return UCS_OK;
}

ucs_status_t mem_query(uct_md_h /*md*/, const void* address, size_t length,
                       layout::MemAttr* attributes)
{
    return query_memory_type(span_of(address, length), *attributes);
}

ucs_status_t detect_memory_type(uct_md_h md, const void* address, size_t length,
                                ucs_memory_type_t* type)
{
    layout::MemAttr attributes{};
    attributes.first_version.field_mask = UCT_MD_MEM_ATTR_FIELD_MEM_TYPE;
    const ucs_status_t status = mem_query(md, address, length, &attributes);
    if (status == UCS_OK) {
        *type = attributes.first_version.mem_type;
    }
    return status;
}

} // namespace

ucs_status_t md_open(layout::Component* component, const char* name, const void* config,
                     uct_md_h* opened)
{
    static const OpsTable ops(ucx.release->md_ops, {{"close", md_close},
                                                    {"query", md_query},
                                                    {"mem_reg", mem_reg},
                                                    {"mem_dereg", mem_dereg},
                                                    {"mem_query", mem_query},
                                                    {"mkey_pack", mkey_pack},
                                                    {"detect_memory_type", detect_memory_type}});
    return guarded("cannot start", [&] {
        if (cuda::devices().empty()) {
            return UCS_ERR_NO_DEVICE;
        }
        const Offer offer = offer_of(name);
        if (offer != Offer::own_name && offer != Offer::builtins_name) {
            *opened = open_probe_md(*component, offer);
            return UCS_OK;
        }
        Settings settings = settings_from(config);
        settings.dispatcher.cache.keeps_unused_mappings = interpose::builtin_has_cache();
        const auto* const kind = std::ranges::find(md_kinds, name, &MdKind::name);
        layout::Md* md =
            new Md{{{ops.slots(), component}, settings.replace_builtin ? Offer::both_names : offer},
                   Runtime::acquire(settings),
                   kind != md_kinds.end() ? *kind : gpu_md};
        *opened = reinterpret_cast<uct_md_h>(md);
        return UCS_OK;
    });
}

} // namespace ipcx::uct
