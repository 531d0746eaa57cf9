#include "uct/settings.h"

#include "util/parse.h"

#include <algorithm>
#include <sstream>

namespace ipcx::uct {
namespace {

using namespace std::chrono_literals;

struct Setting {
    const char* name;
    const char* default_value;
    const char* syntax;
    bool (*apply)(std::string_view text, Settings& settings); // False if the text is not valid.
    const char* help;
};

bool set_switch(std::string_view text, bool& value)
{
    const std::optional<bool> parsed = parse_switch(text);
    value = parsed.value_or(value);
    return parsed.has_value();
}

bool set_limit(std::string_view text, std::optional<uint64_t>& value)
{
    const std::string word = normalised(text);
    const std::optional<uint64_t> parsed = word == "inf" ? importer::unlimited : parse_size(word);
    if (parsed || word == "auto") {
        value = parsed;
    }
    return parsed || word == "auto";
}

bool set_engine(std::string_view text, Settings& settings)
{
    constexpr std::array<std::string_view, 3> names{"kernel", "driver", "bounce"}; // As in Engine.
    const std::string word = normalised(text);
    const auto* name = std::ranges::find(names, word);
    if (name != names.end()) {
        settings.engine = static_cast<copy::Engine>(name - names.begin());
    }
    return name != names.end() || word == "auto";
}

bool set_timeout(std::string_view text, Settings& settings)
{
    const std::optional<Duration> timeout = parse_duration(text);
    const bool valid = timeout && *timeout >= 1ms && *timeout <= 1h;
    if (valid) {
        settings.dispatcher.channel.timeout = *timeout;
    }
    return valid;
}

constexpr std::array table{
    Setting{"ENABLE", "y", "<y|n>",
            [](std::string_view text, Settings& to) { return set_switch(text, to.enable); },
            "Offer the transport. With n, UCX behaves as if the plugin were not there."},
    Setting{
        "REPLACE_BUILTIN", "n", "<y|n>",
        [](std::string_view text, Settings& to) { return set_switch(text, to.replace_builtin); },
        "Take the place of UCX's own cuda_ipc. This gives up multi-node NVLink and UCX's\n"
        "GPU-side API."},
    Setting{"ENGINE", "auto", "[auto|kernel|driver|bounce]", set_engine,
            "How bytes are copied: by one kernel launch for a whole batch, by the driver's copy\n"
            "calls, or through pinned host memory. auto chooses for each batch, from the\n"
            "completion times that it sees."},
    Setting{"DIR", "", "a directory",
            [](std::string_view text, Settings& to) {
                to.dispatcher.channel.directory = text;
                return true;
            },
            "A directory that the processes share, for the control channel's sockets. Needed only\n"
            "between containers with separate network namespaces."},
    Setting{"TIMEOUT", "2s", "a time from 1ms to 60min, such as 500ms or 10s", set_timeout,
            "How long to wait for a peer's answer on the control channel, and for running copies\n"
            "when an endpoint closes. A free waits for importers no longer than this or 500ms."},
    Setting{
        "STRICT", "n", "<y|n>",
        [](std::string_view text, Settings& to) { return set_switch(text, to.dispatcher.strict); },
        "Log an error for every buffer that cannot be shared directly, not just a line for\n"
        "the first of each cause. The data still arrives, by proxy or by UCX's staging."},
    Setting{"RECLAIM_THRESH", "auto", "auto, inf, or a size such as 0 or 4G",
            [](std::string_view text, Settings& to) {
                return set_limit(text, to.dispatcher.cache.reclaim_threshold);
            },
            "When a background thread closes mappings of cudaMalloc memory that its owner has\n"
            "freed. Such a close waits for the process's running kernels and stalls its launches.\n"
            " auto   - when an allocation needs their memory; or when their GPU is short of\n"
            "          memory and this process runs no kernel.\n"
            " a size - when an allocation needs their memory, or they exceed that size.\n"
            " inf    - never; they close at the process's own next cudaFree."},
    Setting{"CACHE_MAX_REGIONS", "auto", "auto, inf, or a number",
            [](std::string_view text, Settings& to) {
                return set_limit(text, to.dispatcher.cache.max_regions);
            },
            "How many of peers' allocations stay mapped, least recently used going first. One in\n"
            "use never goes. auto is 16384."},
    Setting{"CACHE_MAX_SIZE", "auto", "auto, inf, or a size such as 8G",
            [](std::string_view text, Settings& to) {
                return set_limit(text, to.dispatcher.cache.max_bytes);
            },
            "How many bytes of peers' memory stay mapped. auto is no limit."},
    Setting{"STATS", "n", "<y|n>",
            [](std::string_view text, Settings& to) { return set_switch(text, to.stats); },
            "Print the counters on stderr at exit. They are always in UCX's VFS, under /ipcx."},
};

// UCX keeps each value as the text that the user gave.
using Texts = std::array<char*, table.size()>;
using Fields = std::array<ucs_config_field_t, table.size() + 1>;

int read_checked(const char* text, void* to, const void* argument)
{
    try {
        Settings scratch;
        return static_cast<const Setting*>(argument)->apply(text, scratch)
                   ? ucx.ucs_config_sscanf_string(text, to, nullptr)
                   : 0;
    } catch (...) {
        return 0;
    }
}

void write_syntax(char* buffer, size_t size, const void* argument)
{
    ucx.ucs_config_help_generic(buffer, size, static_cast<const Setting*>(argument)->syntax);
}

ucs_config_parser_t text_parser()
{
    return {ucx.ucs_config_sscanf_string,
            ucx.ucs_config_sprintf_string,
            ucx.ucs_config_clone_string,
            ucx.ucs_config_release_string,
            ucx.ucs_config_help_generic,
            ucx.ucs_config_doc_nop,
            "string"};
}

Fields make_fields(bool checked)
{
    Fields fields{};
    for (size_t i = 0; i < table.size(); ++i) {
        fields[i] = {table[i].name, table[i].default_value, table[i].help, i * sizeof(char*),
                     text_parser()};
        if (checked) {
            fields[i].parser.read = read_checked;
            fields[i].parser.help = write_syntax;
            fields[i].parser.arg = &table[i];
        }
    }
    return fields;
}

template <typename Use>
auto with_texts(const char* prefix, ucs_config_field_t* fields, Use use)
{
    ucs_config_global_list_entry_t entry{"", prefix, fields, sizeof(Texts), {}, 0};
    Texts texts{};
    if (ucx.ucs_config_parser_fill_opts(&texts, &entry, UCS_DEFAULT_ENV_PREFIX, 1) != UCS_OK) {
        throw Error(Status::no_memory, "UCX cannot read its settings");
    }
    const auto release = [&](Texts* filled) { ucx.ucs_config_parser_release_opts(filled, fields); };
    return use(*std::unique_ptr<Texts, decltype(release)>(&texts, release));
}

std::string setting_of_ucx(const char* name, const char* default_value)
{
    std::array<ucs_config_field_t, 2> fields{{{name, default_value, "", 0, text_parser()}}};
    return with_texts("", fields.data(), [](const Texts& texts) { return std::string(texts[0]); });
}

constexpr const char* prefix = "CUDA_IPCX_";

} // namespace

ucs_config_global_list_entry_t md_config_entry()
{
    static Fields fields = make_fields(true);
    return {"CUDA IPC memory domain of ipcx", prefix, fields.data(), sizeof(Texts), {}, 0};
}

ucs_config_global_list_entry_t iface_config_entry()
{
    static std::array<ucs_config_field_t, 2> fields{
        {{"",
          "",
          nullptr,
          0,
          {ucx.ucs_config_sscanf_table, nullptr, ucx.ucs_config_clone_table,
           ucx.ucs_config_release_table, ucx.ucs_config_help_table, ucx.ucs_config_doc_nop,
           ucx.uct_iface_config_table}}}};
    return {"cuda_ipcx transport", prefix, fields.data(), layout::iface_config_size, {}, 0};
}

Settings settings_from(const void* md_config)
{
    Settings settings;
    for (size_t i = 0; i < table.size(); ++i) {
        table[i].apply((*static_cast<const Texts*>(md_config))[i], settings);
    }
    return settings;
}

Settings read_settings()
{
    Fields fields = make_fields(false);
    return with_texts(prefix, fields.data(),
                      [](const Texts& texts) { return settings_from(&texts); });
}

std::string first_mistake_in_settings()
{
    Fields fields = make_fields(false);
    std::string mistake = with_texts(prefix, fields.data(), [](const Texts& texts) {
        for (size_t i = 0; i < table.size(); ++i) {
            if (Settings scratch; !table[i].apply(texts[i], scratch)) {
                return std::string("Invalid value for ") + table[i].name + ": '" + texts[i] +
                       "'. Expected: " + table[i].syntax + ". Correct UCX_" + prefix +
                       table[i].name;
            }
        }
        return std::string();
    });

    // A mistake in these would make UCP create no worker.
    ucs_config_global_list_entry_t common = iface_config_entry();
    std::array<std::max_align_t, layout::iface_config_size / sizeof(std::max_align_t)> values{};
    if (ucx.ucs_config_parser_fill_opts(values.data(), &common, UCS_DEFAULT_ENV_PREFIX, 0) ==
        UCS_OK) {
        ucx.ucs_config_parser_release_opts(values.data(), common.table);
    } else if (mistake.empty()) {
        mistake = "correct UCX_CUDA_IPCX_ALLOC, _FAILURE or _MAX_NUM_EPS, as UCX has just said";
    }
    return mistake;
}

void use_plugin_path()
{
    setting_of_ucx("PLUGIN_PATH", "");
}

std::string transport_list()
{
    return setting_of_ucx("TLS", "all");
}

// The value is a list, such as "intra:8k,inter:auto" or "inter:1m,8k". An entry without a key
// stands for the keys that no entry names.
bool prices_decide_eager_limit()
{
    std::istringstream entries(setting_of_ucx("RNDV_THRESH", "auto"));
    std::string within_host = "auto";
    for (std::string entry; std::getline(entries, entry, ',');) {
        if (entry.starts_with("intra:")) {
            return normalised(entry) == "intra:auto";
        }
        within_host = entry.find(':') == std::string::npos ? entry : within_host;
    }
    return normalised(within_host) == "auto";
}

} // namespace ipcx::uct
