#include <algorithm>

#include "base/message_text.h"
#include "engine/quantize/quantize_options.h"
#include "server/cli/loading/model_flags.h"
#include "server/cli/progress_bar.h"
#include "server/cli/quantize/quantize_command.h"

namespace spillway {
namespace {

std::string PrecisionInWords(Precision precision) {
  if (precision.group_size == kOneGroup) return fmt::format("{}-bit one group", precision.bits);
  return fmt::format("{}-bit group {}", precision.bits, precision.group_size);
}

std::string FormatInWords(const QuantizeReport& report) {
  const OutputFormat& format = report.format;
  std::string text = fmt::format("{}, {}", NameOf(format.method), PrecisionInWords(format.layers));
  if (report.experts > 0 && format.experts != format.layers) {
    text += fmt::format(" (experts {})", PrecisionInWords(format.experts));
  }
  return fmt::format("{}{}{}, in the {} layout", text, format.act_order ? ", act-order" : "",
                     format.symmetric ? ", symmetric" : "", NameOf(format.layout));
}

std::string RoleTable(const std::vector<RoleReport>& roles) {
  size_t width = 4;
  for (const RoleReport& role : roles) width = std::max(width, role.role.size());
  const bool has_outputs = std::ranges::any_of(
      roles, [](const RoleReport& role) { return role.mean_output_error.has_value(); });
  std::string table =
      fmt::format("{:<{}} Packed  Dense    Before     After  Weight error   Worst{}\n", "Role",
                  width, has_outputs ? "  Output error" : "");
  for (const RoleReport& role : roles) {
    table +=
        fmt::format("{:<{}} {:>6} {:>6} {:>9} {:>9}", role.role, width, role.packed, role.dense,
                    FormatBytes(role.source_bytes), FormatBytes(role.written_bytes));
    if (role.packed > 0) {
      table += fmt::format(" {:>12.2f}% {:>6.2f}%", 100 * role.mean_weight_error,
                           100 * role.worst_weight_error);
    }
    if (role.mean_output_error) table += fmt::format(" {:>12.2f}%", 100 * *role.mean_output_error);
    table += '\n';
  }
  return table;
}

}  // namespace

std::string SummarizeQuantizing(const QuantizeReport& report, const QuantizeRun& run) {
  std::string text =
      fmt::format("{}\nFormat   {}\n", RoleTable(report.roles), FormatInWords(report));
  text += fmt::format(
      "Size     {}, from {} ({:.0f}%)\n", FormatBytes(report.written_bytes),
      FormatBytes(report.source_bytes),
      100 * static_cast<double>(report.written_bytes) / static_cast<double>(report.source_bytes));
  std::string dense;
  for (const RoleReport& role : report.roles) {
    if (role.dense == 0) continue;
    dense += fmt::format("{}{} ({})", dense.empty() ? "" : ", ", role.role, role.dense);
  }
  if (!dense.empty()) text += fmt::format("Dense    {}\n", dense);
  if (report.experts > 0 && NeedsCalibration(report.format.method)) {
    text += fmt::format(
        "Experts  {} of {} fell back to rounding{}\n", report.rounded_experts, report.experts,
        report.rounded_experts > 0 ? ", since calibration barely reached them" : "");
  }
  if (report.damped_hessians > 0) {
    text += fmt::format("Damping  {} needed more than {:g}\n",
                        CountOf(report.damped_hessians, "Hessian"), report.format.damping);
  }
  return text + fmt::format(
                    "Time     {}, with verification\n"
                    "Serve    spillway serve --model {}{}\n",
                    FormatDuration(run.time), QuotedForShell(run.folder),
                    run.needs_base ? " --base FOLDER_OR_HUB_ID" : "");
}

}  // namespace spillway
