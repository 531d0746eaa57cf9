#include "tools/bench/report.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace ipcx::bench {
namespace {

std::string format_value(double value, Unit unit)
{
    return unit == Unit::seconds ? format_seconds(value) : format_number(value / mib) + " MiB";
}

std::string format_median(const std::optional<Figure>& figure, Unit unit)
{
    return figure ? format_value(figure->median, unit) : "-";
}

std::string format_spread(const std::optional<Figure>& figure, Unit unit)
{
    if (!figure || unit != Unit::seconds || !std::isfinite(figure->spread)) {
        return "-";
    }
    return std::to_string(std::lround(figure->spread * 100)) + "%";
}

std::string csv_number(const std::optional<double>& value)
{
    std::array<char, 32> text{};
    char* const end =
        value ? std::to_chars(text.begin(), text.end(), *value, std::chars_format::general, 6).ptr
              : text.begin();
    return {text.begin(), end};
}

std::string format_target(const Row& row)
{
    switch (row.target.kind) {
    case Target::Kind::ratio_at_least:
        return ">= " + csv_number(row.target.limit) + "x";
    case Target::Kind::cost_at_most:
        return ">= 1/" + csv_number(row.target.limit) + "x";
    case Target::Kind::extra_at_most:
        return "<= +" + format_value(row.target.limit, row.unit);
    case Target::Kind::value_at_most:
        return "<= " + format_value(row.target.limit, row.unit);
    case Target::Kind::none:
        break;
    }
    return "";
}

// A spreadsheet would take a cell with one of these beginnings for a formula.
std::string csv_text(const std::string& text)
{
    std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
    for (const char letter : text) {
        cell.append(letter == '"' ? 2 : 1, letter);
    }
    return cell + '"';
}

std::string csv_figure(const std::optional<Figure>& figure)
{
    return figure ? csv_number(figure->median) + "," + csv_number(figure->spread) : ",";
}

} // namespace

Table::Table(const std::vector<Case>& cases, const std::vector<Contender>& subjects)
    : name_width_(36)
{
    for (const Case& benchmark : cases) {
        name_width_ = std::max(name_width_, benchmark.name().size());
    }
    if (subjects.size() > 1) {
        for (const Contender& subject : subjects) {
            contender_width_ = std::max(contender_width_, subject.name.size());
        }
    }
}

std::string Table::format(const Row& row)
{
    std::string text;
    if (row.suite != suite_) {
        suite_ = row.suite;
        text = "\n" + line({"[" + suite_ + "]", "", "ipcx", "spread", "GB/s", "against", "",
                            "spread", "ratio", "target", "result"});
    }
    const auto rate = row.gigabytes_per_second();
    const auto ratio = row.ratio();
    text += line(
        {row.name, contender_width_ > 0 ? row.contender : "", format_median(row.figure, row.unit),
         format_spread(row.figure, row.unit), rate ? format_number(*rate) : "-", row.baseline,
         format_median(row.baseline_figure, row.unit), format_spread(row.baseline_figure, row.unit),
         ratio ? format_number(*ratio) + "x" : "-", format_target(row),
         name_of(row.verdict(), verdict_names)});
    return row.note.empty() ? text : text + "    " + row.note + "\n";
}

std::string Table::line(const std::vector<std::string>& cells) const
{
    struct Column {
        size_t width;
        bool is_number;
    };
    const std::array<Column, 11> columns = {{{name_width_, false},
                                             {contender_width_, false},
                                             {8, true},
                                             {6, true},
                                             {5, true},
                                             {17, false},
                                             {8, true},
                                             {6, true},
                                             {6, true},
                                             {11, false},
                                             {0, false}}};
    std::string text;
    for (size_t index = 0; index < columns.size(); ++index) {
        const std::string& cell = cells.at(index);
        const auto [width, is_number] = columns[index];
        if (width > 0 || !cell.empty()) {
            const std::string padding(width - std::min(width, cell.size()), ' ');
            text.append(index == 0 ? "" : "  ").append(is_number ? padding + cell : cell + padding);
        }
    }
    return text + "\n";
}

std::string csv_header()
{
    return "suite,case,pattern,operation,memory,size,window,ranks,threads,contender,unit,median,"
           "spread,gb_per_s,baseline,baseline_median,baseline_spread,ratio,target,result,note\n";
}

std::string csv_line(const Row& row)
{
    const Workload& workload = row.workload;
    std::string text;
    for (const std::string& cell : {
             row.suite,
             csv_text(row.name),
             name_of(workload.pattern, pattern_names),
             name_of(workload.operation, operation_names),
             name_of(workload.memory, memory_names),
             std::to_string(workload.size),
             std::to_string(workload.window),
             std::to_string(workload.ranks),
             std::to_string(workload.threads),
             csv_text(row.contender),
             std::string(row.unit == Unit::seconds ? "s" : "B"),
             csv_figure(row.figure),
             csv_number(row.gigabytes_per_second()),
             csv_text(row.baseline),
             csv_figure(row.baseline_figure),
             csv_number(row.ratio()),
             csv_text(format_target(row)),
             name_of(row.verdict(), verdict_names),
             csv_text(row.note),
         }) {
        text.append(cell).append(",");
    }
    text.back() = '\n';
    return text;
}

} // namespace ipcx::bench
