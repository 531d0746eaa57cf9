#include "interpose/builtin.h"

#include "interpose/builtin_keys.h"
#include "interpose/foreign.h"
#include "util/log.h"
#include "util/mutex.h"

#include <dirent.h>

#include <memory>
#include <utility>
#include <vector>

namespace ipcx::interpose {
namespace {

decltype(layout::Transport::iface_open) builtin_iface_open = nullptr;

Mutex estimate_mutex{LockRank::builtin_estimate};
bool has_asked IPCX_GUARDED_BY(estimate_mutex) = false;
std::optional<BuiltinEstimate> last_estimate IPCX_GUARDED_BY(estimate_mutex);

// A table of UCX's settings, as the user has set them.
class Config {
public:
    explicit Config(ucs_config_global_list_entry_t& entry)
        : entry_(entry), values_(entry.size / sizeof(std::max_align_t) + 1),
          is_valid_(ucx.ucs_config_parser_fill_opts(values_.data(), &entry, UCS_DEFAULT_ENV_PREFIX,
                                                    1) == UCS_OK)
    {
    }
    Config(const Config&) = delete;
    Config& operator=(const Config&) = delete;
    ~Config()
    {
        if (is_valid_) {
            ucx.ucs_config_parser_release_opts(values_.data(), entry_.table);
        }
    }

    [[nodiscard]] const void* values() const { return is_valid_ ? values_.data() : nullptr; }

    // As UCX prints it, however the user has spelt it.
    bool has(const char* name, std::string_view value)
    {
        std::array<char, 16> text{};
        return is_valid_ &&
               ucx.ucs_config_parser_get_value(values_.data(), entry_.table, name, text.data(),
                                               text.size()) == UCS_OK &&
               text.data() == value;
    }

private:
    ucs_config_global_list_entry_t& entry_;
    std::vector<std::max_align_t> values_;
    bool is_valid_;
};

std::optional<BuiltinEstimate> ask(uct_iface_h builtin)
{
    using Perf = layout::PerfAttr;
    uct_iface_attr_t attributes{};
    Perf perf{};
    perf.field_mask = Perf::wants_send_pre_overhead | Perf::wants_send_post_overhead |
                      Perf::wants_recv_overhead | Perf::wants_bandwidth | Perf::wants_latency;
    if (builtin->ops.iface_query(builtin, &attributes) != UCS_OK ||
        ucx.uct_iface_estimate_perf(builtin, &perf) != UCS_OK) {
        return std::nullopt;
    }
    return BuiltinEstimate{perf, attributes.cap.get.max_zcopy != 0};
}

ucs_status_t open_watched_iface(uct_md_h md, uct_worker_h worker, const uct_iface_params_t* params,
                                const uct_iface_config_t* config, uct_iface_h* opened)
{
    const ucs_status_t status = builtin_iface_open(md, worker, params, config, opened);
    if (status == UCS_OK) {
        watch_builtin_iface(md, *opened);
        const Lock lock(estimate_mutex);
        has_asked = true;
        last_estimate = ask(*opened);
    }
    return status;
}

layout::Transport& transport_of(const layout::Component& builtin)
{
    return writable(*find_transport(builtin.name));
}

layout::Component* find_builtin()
{
    return find_transport("cuda_ipc") != nullptr ? &writable(*find_component("cuda_ipc")) : nullptr;
}

// Multi-node NVLink works only through an IMEX channel.
bool has_imex_channel()
{
    const std::unique_ptr<DIR, int (*)(DIR*)> channels(opendir("/dev/nvidia-caps-imex-channels"),
                                                       closedir);
    while (const dirent* entry = channels ? readdir(channels.get()) : nullptr) {
        if (std::string_view(entry->d_name).starts_with("channel")) {
            return true;
        }
    }
    return false;
}

std::optional<BuiltinEstimate> open_and_ask(layout::Component& builtin, uct_worker_h worker)
{
    layout::Transport& transport = transport_of(builtin);
    const Config md_config(builtin.md_config);
    const Config iface_config(transport.config);
    uct_md_h md = nullptr;
    if (md_config.values() == nullptr || iface_config.values() == nullptr ||
        builtin.md_open(&builtin, builtin.name, md_config.values(), &md) != UCS_OK) {
        return std::nullopt;
    }
    uct_iface_params_t params{};
    params.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE;
    params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device = {transport.name, "cuda"};
    const auto open = builtin_iface_open != nullptr ? builtin_iface_open : transport.iface_open;
    std::optional<BuiltinEstimate> estimate;
    if (uct_iface_h iface = nullptr;
        open(md, worker, &params, static_cast<const uct_iface_config_t*>(iface_config.values()),
             &iface) == UCS_OK) {
        estimate = ask(iface);
        iface->ops.iface_close(iface);
    }
    ucx.uct_md_close(md);
    return estimate;
}

} // namespace

void watch_builtin()
{
    if (layout::Component* builtin = find_builtin()) {
        builtin_iface_open = std::exchange(transport_of(*builtin).iface_open, open_watched_iface);
        hook_builtin_keys(*builtin);
    }
}

bool builtin_has_cache()
{
    const layout::Component* const builtin = find_builtin();
    return builtin == nullptr || !Config(transport_of(*builtin).config).has("CACHE", "n");
}

std::optional<BuiltinEstimate> builtin_estimate(uct_worker_h worker)
{
    Lock lock(estimate_mutex);
    if (layout::Component* builtin = find_builtin(); builtin != nullptr && !has_asked) {
        // Opening takes the worker's lock, which another caller may hold already.
        lock.unlock();
        const std::optional<BuiltinEstimate> estimate = open_and_ask(*builtin, worker);
        lock.lock();
        last_estimate = estimate;
        has_asked = true;
    }
    return last_estimate;
}

void silence_builtin()
{
    layout::Component* builtin = find_builtin();
    if (builtin == nullptr) {
        return;
    }
    builtin->query_md_resources = [](layout::Component*, uct_md_resource_desc_t** resources,
                                     unsigned* count) {
        *resources = nullptr;
        *count = 0;
        return UCS_OK;
    };
    // UCX warns of settings that nobody has read, and old job scripts have the built-in's.
    const Config md_settings(builtin->md_config);
    const Config iface_settings(transport_of(*builtin).config);
    if (has_imex_channel()) {
        IPCX_LOG(warn,
                 "UCX_CUDA_IPCX_REPLACE_BUILTIN=y gives up multi-node NVLink, which this host "
                 "seems to have. To keep it, leave that setting out");
    }
}

} // namespace ipcx::interpose
