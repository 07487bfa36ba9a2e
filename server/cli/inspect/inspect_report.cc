#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "base/sizes.h"
#include "server/cli/inspect/inspect_command.h"

namespace spillway {
namespace {

// Groups that differ only in their role and shape.
struct ReportRow {
  const MatrixGroup* first = nullptr;
  std::vector<std::string> roles;
  size_t matrices = 0;
};

std::vector<ReportRow> MergeRoles(const std::vector<MatrixGroup>& groups) {
  std::vector<ReportRow> rows;
  for (const MatrixGroup& group : groups) {
    auto row = std::ranges::find_if(rows, [&](const ReportRow& other) {
      return other.first->layers == group.layers && other.first->routed == group.routed &&
             other.first->claim == group.claim &&
             other.first->format.Description() == group.format.Description();
    });
    if (row == rows.end()) row = rows.insert(row, {&group});
    row->roles.push_back(group.role);
    row->matrices += group.count;
  }
  return rows;
}

// " in layers 0-3, 7"
std::string InLayers(const std::vector<int>& layers) {
  if (layers.empty()) return "";
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < layers.size(); first = ++last) {
    while (last + 1 < layers.size() && layers[last + 1] == layers[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(layers[first])
                                 : fmt::format("{}-{}", layers[first], layers[last]));
  }
  return fmt::format(" in layer{} {}", layers.size() == 1 ? "" : "s", absl::StrJoin(runs, ", "));
}

std::string WeightsLines(const OpenedModel& model) {
  std::string text;
  for (const ReportRow& row : MergeRoles(model.matrices)) {
    const MatrixGroup& group = *row.first;
    text +=
        fmt::format("{:9}{}: {}{}{}\n", text.empty() ? "Weights" : "", group.format.Description(),
                    absl::StrJoin(row.roles, ", "), InLayers(group.layers),
                    group.claim.empty() ? "" : " (the config says " + group.claim + ")");
  }
  return text;
}

std::string MemoryLines(const MemoryEstimate& memory, const std::string& device, int context) {
  const std::string state =
      memory.state_per_sequence == 0
          ? ""
          : fmt::format(" and {} of state a sequence", FormatBytes(memory.state_per_sequence));
  std::string text = fmt::format(
      "Memory   about {} of weights{}, {} of cache a token{}; a budget of at least about {}\n"
      "Plan     an estimate for {} with a budget of {}: {}\n",
      FormatBytes(memory.weights),
      memory.experts == 0 ? "" : fmt::format(" and {} of experts", FormatBytes(memory.experts)),
      FormatBytes(memory.kv_per_token), state, FormatBytes(memory.least_budget), device,
      FormatBytes(memory.budget), memory.fits() ? "fits" : "does not fit");
  if (!memory.fits()) return text;
  if (memory.offloaded) {
    text +=
        fmt::format("Experts  offloaded: up to {} slots of {}, {} more in RAM, {} on disk\n",
                    memory.slots, FormatBytes(memory.slot_bytes), FormatBytes(memory.host_bytes),
                    memory.disk_bytes == 0 ? "none" : FormatBytes(memory.disk_bytes));
  } else if (memory.experts > 0) {
    text += "Experts  all resident\n";
  }
  if (memory.max_context == context) return text + fmt::format("Context  {} tokens\n", context);
  return text +
         fmt::format("Context  about {} tokens of the model's {}\n", memory.max_context, context);
}

void AddModelJson(const OpenedModel& model, nlohmann::json& report) {
  const ModelSpec& spec = model.source->spec();
  report["family"] = spec.family;
  report["layers"] = spec.layers.size();
  report["experts"] = spec.experts.count;
  report["max_context"] = spec.max_context;
  report["format"] = model.weights_format;
  for (const ReportRow& row : MergeRoles(model.matrices)) {
    const MatrixFormat& format = row.first->format;
    nlohmann::json& group = report["groups"].emplace_back();
    group["roles"] = row.roles;
    group["layers"] = row.first->layers;
    group["matrices"] = row.matrices;
    group["format"] = format.name;
    group["bits"] = format.dense() ? nlohmann::json() : nlohmann::json(format.bits);
    group["group_size"] = format.dense() ? nlohmann::json() : nlohmann::json(format.group_size);
    group["act_order"] = format.act_order;
    if (!row.first->claim.empty()) group["config_claims"] = row.first->claim;
  }
}

void AddMemoryJson(const MemoryEstimate& memory, nlohmann::json& report) {
  nlohmann::json& needs = report["memory"];
  needs["weights_bytes"] = memory.weights;
  needs["experts_bytes"] = memory.experts;
  needs["kv_bytes_per_token"] = memory.kv_per_token;
  needs["state_bytes_per_sequence"] = memory.state_per_sequence;
  needs["least_budget_bytes"] = memory.least_budget;
  nlohmann::json& plan = report["plan"];
  plan["estimated"] = true;
  plan["budget_bytes"] = memory.budget;
  plan["fits"] = memory.fits();
  plan["max_context"] = memory.max_context;
  if (memory.experts > 0) plan["experts"] = memory.offloaded ? "offloaded" : "resident";
  if (!memory.offloaded) return;
  plan["slots"] = memory.slots;
  plan["slot_bytes"] = memory.slot_bytes;
  plan["host_bytes"] = memory.host_bytes;
  plan["disk_bytes"] = memory.disk_bytes;
}

}  // namespace

std::string InspectionAsText(const Inspection& found) {
  if (!found.model) return "";
  std::string text = fmt::format("Model    {}: {}\n{}", found.name, found.model->Description(),
                                 WeightsLines(*found.model));
  if (found.text) {
    text += fmt::format("Text     {} tokens, {} chat template\n", found.text->tokens,
                        found.text->has_chat_template ? "with a" : "no");
  }
  if (found.memory) {
    text += MemoryLines(*found.memory, found.device, found.model->source->spec().max_context);
  }
  for (const std::string& warning : found.warnings) text += "Warning  " + warning + "\n";
  return text;
}

std::string InspectionAsJson(const Inspection& found) {
  nlohmann::json report;
  report["loads"] = found.verdict.ok();
  if (!found.verdict.ok()) report["error"] = MessageOf(found.verdict);
  report["warnings"] = found.warnings;
  if (found.model) {
    report["name"] = found.name;
    AddModelJson(*found.model, report);
  }
  if (found.text) {
    report["tokenizer"]["tokens"] = found.text->tokens;
    report["tokenizer"]["chat_template"] = found.text->has_chat_template;
  }
  if (found.memory) {
    report["plan"]["device"] = found.device;
    AddMemoryJson(*found.memory, report);
  }
  // A path need not be UTF-8.
  return report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace spillway
