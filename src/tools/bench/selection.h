// Turns the words of the command line into cases and contenders. Everything here throws
// std::invalid_argument for a word that it cannot use.
#pragma once

#include "tools/bench/case.h"

namespace ipcx::bench {

// Each combination of the lists' entries is a case.
struct CustomCases {
    std::string pattern = "stream";
    std::vector<std::string> operations; // Empty: the one that suits the pattern.
    std::vector<std::string> memories = {"device"};
    std::vector<std::string> sizes = {"4k"};
    std::vector<uint32_t> windows = {1};
    std::vector<uint32_t> ranks = {2};
    std::vector<uint32_t> threads = {1};
    uint32_t source_offset = 0;
    uint32_t target_offset = 0;
    std::string working_set = "0";
    uint32_t compute_us = 0;
    uint32_t regions = 0;
    std::string busy = "none";
    std::string target_memory; // Empty: as the source's.
    std::string answer_memory = "host";
    std::vector<std::string> pollings = {"spin"};
    uint32_t kernel_us = 0;
    uint32_t quiet_ms = 0;
    uint32_t endpoints = 1;
    bool first_use = false;
    bool own_process = false;
    bool error_handling = false;
    bool bound = false;
    bool p99 = false;
};

template <size_t Count>
std::string list_names(const std::array<std::string_view, Count>& names)
{
    std::string text;
    for (const std::string_view name : names) {
        text.append(text.empty() ? "" : ", ").append(name);
    }
    return text;
}

std::vector<Case> suite_cases(const std::string& name);
std::vector<Case> custom_cases(const CustomCases& custom);

// Keeps the cases whose name holds one of the texts.
void filter_cases(std::vector<Case>& cases, const std::vector<std::string>& texts);

// Replaces each timed case's comparisons with one against this rival, and drops its targets.
void compare_against(std::vector<Case>& cases, const std::string& rival);

// ipcx with `settings`, and again with each variant's (separated by spaces) on top.
std::vector<Contender> ipcx_contenders(const std::vector<std::string>& settings,
                                       const std::vector<std::string>& variants);

} // namespace ipcx::bench
