#include "tools/bench/selection.h"

#include "tools/bench/suites.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>

namespace ipcx::bench {
namespace {

template <typename Enum, size_t Count>
Enum parse_name(const std::string& name, const std::array<std::string_view, Count>& names)
{
    const auto found = std::find(names.begin(), names.end(), name);
    if (found == names.end()) {
        throw std::invalid_argument("'" + name + "' is not one of: " + list_names(names));
    }
    return static_cast<Enum>(found - names.begin());
}

// Replaces each workload with one copy for each value.
template <typename Field, typename Value, typename Parse = std::identity>
void vary(std::vector<Workload>& workloads, Field Workload::*field,
          const std::vector<Value>& values, Parse parse = {})
{
    std::vector<Workload> varied;
    for (Workload workload : workloads) {
        for (const Value& value : values) {
            workload.*field = parse(value);
            varied.push_back(workload);
        }
    }
    workloads = std::move(varied);
}

void add_setting(Contender& contender, const std::string& setting)
{
    const size_t equals = setting.find('=');
    if (equals == 0 || equals == std::string::npos) {
        throw std::invalid_argument("'" + setting + "' is not of the form NAME=VALUE");
    }
    contender.settings.push_back(setting);
}

} // namespace

std::vector<Case> suite_cases(const std::string& name)
{
    std::vector<Case> cases;
    std::string known;
    for (const Suite& suite : all_suites()) {
        known.append(suite.name).append(", ");
        if (name == suite.name || name == "all") {
            for (Case& benchmark : suite.cases()) {
                benchmark.suite = suite.name;
                cases.push_back(std::move(benchmark));
            }
        }
    }
    if (cases.empty()) {
        throw std::invalid_argument("'" + name + "' is not one of the suites: " + known + "all");
    }
    return cases;
}

std::vector<Case> custom_cases(const CustomCases& custom)
{
    const auto pattern = parse_name<Pattern>(custom.pattern, pattern_names);
    std::vector<Workload> workloads = {
        {.pattern = pattern,
         .operation = needs_tag(pattern) ? Operation::tag : Operation::put,
         .answer_memory = parse_name<Memory>(custom.answer_memory, memory_names),
         .busy = parse_name<Busy>(custom.busy, busy_names),
         .source_offset = custom.source_offset,
         .target_offset = custom.target_offset,
         .working_set = parse_size(custom.working_set),
         .compute_us = custom.compute_us,
         .regions = custom.regions,
         .kernel_us = custom.kernel_us,
         .quiet_ms = custom.quiet_ms,
         .endpoints = custom.endpoints,
         .first_use = custom.first_use,
         .own_process = custom.own_process,
         .p99 = custom.p99,
         .error_handling = custom.error_handling,
         .bound = custom.bound}};
    if (!custom.target_memory.empty()) {
        workloads.front().target_memory = parse_name<Memory>(custom.target_memory, memory_names);
    }
    vary(workloads, &Workload::polling, custom.pollings,
         [](const std::string& name) { return parse_name<Polling>(name, polling_names); });
    vary(workloads, &Workload::ranks, custom.ranks);
    vary(workloads, &Workload::threads, custom.threads);
    vary(workloads, &Workload::memory, custom.memories,
         [](const std::string& name) { return parse_name<Memory>(name, memory_names); });
    if (!custom.operations.empty()) {
        vary(workloads, &Workload::operation, custom.operations,
             [](const std::string& name) { return parse_name<Operation>(name, operation_names); });
    }
    vary(workloads, &Workload::window, custom.windows);
    vary(workloads, &Workload::size, custom.sizes, parse_size);

    std::vector<Case> cases;
    for (const Workload& workload : workloads) {
        validate(workload);
        cases.push_back(
            {.workload = workload, .comparisons = {{Rival::builtin}}, .suite = "custom"});
    }
    return cases;
}

void filter_cases(std::vector<Case>& cases, const std::vector<std::string>& texts)
{
    std::erase_if(cases, [&texts](const Case& benchmark) {
        return std::ranges::none_of(texts, [name = benchmark.name()](const std::string& text) {
            return name.find(text) != std::string::npos;
        });
    });
    if (cases.empty()) {
        throw std::invalid_argument("no case matches --filter; --list shows their names");
    }
}

void compare_against(std::vector<Case>& cases, const std::string& rival)
{
    const Comparison comparison = {parse_name<Rival>(rival, rival_names)};
    for (Case& benchmark : cases) {
        if (benchmark.measure == Measure::operations) {
            benchmark.comparisons = {comparison};
            benchmark.loss_target = {};
        }
    }
}

std::vector<Contender> ipcx_contenders(const std::vector<std::string>& settings,
                                       const std::vector<std::string>& variants)
{
    Contender plain = {"ipcx", Transport::ipcx};
    for (const std::string& setting : settings) {
        add_setting(plain, setting);
    }
    std::vector<Contender> contenders = {plain};
    for (const std::string& variant : variants) {
        Contender contender = plain;
        contender.name = variant;
        std::istringstream words(variant);
        for (std::string setting; words >> setting;) {
            add_setting(contender, setting);
        }
        if (std::ranges::count(contenders, contender.settings, &Contender::settings) > 0) {
            throw std::invalid_argument("the variant '" + variant + "' is empty or given twice");
        }
        contenders.push_back(contender);
    }
    return contenders;
}

} // namespace ipcx::bench
