#include "tools/info/text.h"

#include <algorithm>
#include <cstdlib>
#include <fnmatch.h>

namespace ipcx::info {

Words split(std::string_view text, char separator)
{
    Words parts;
    for (size_t start = 0; start < text.size();) {
        const size_t end = std::min(text.find(separator, start), text.size());
        if (end > start) {
            parts.emplace_back(text.substr(start, end - start));
        }
        start = end + 1;
    }
    return parts;
}

std::string variable(const char* name)
{
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

bool list_admits(std::string_view list, const std::string& name)
{
    if (list.empty() || list == "all" || list == "any") {
        return true;
    }
    const bool excludes = list.starts_with('^');
    return excludes != std::ranges::any_of(split(list.substr(excludes ? 1 : 0), ','),
                                           [&](const std::string& pattern) {
                                               return fnmatch(pattern.c_str(), name.c_str(), 0) ==
                                                      0;
                                           });
}

std::string shell_word(const std::string& text)
{
    const auto is_plain = [](unsigned char letter) {
        return std::isalnum(letter) != 0 ||
               std::string_view("/._+-,:=@").find(static_cast<char>(letter)) !=
                   std::string_view::npos;
    };
    if (std::ranges::all_of(text, is_plain)) {
        return text;
    }
    std::string word = "'";
    for (const char letter : text) {
        word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
    }
    return word + "'";
}

} // namespace ipcx::info
