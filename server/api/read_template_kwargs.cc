#include "server/api/read_template_kwargs.h"

#include <nlohmann/json.hpp>
#include <optional>

namespace spillway {
namespace {

// Ollama's `think` is a level or a switch.
bool HasThinkLevel(const Fields& fields) {
  const OrderedJson* think = fields.Find("think");
  return think != nullptr && think->is_string();
}

// Unset if the field is a plain switch.
std::optional<Fields> SettingsUnder(const Fields& fields, const char* key) {
  const OrderedJson* settings = fields.Find(key);
  return settings != nullptr && settings->is_boolean() ? std::nullopt : fields.Object(key);
}

std::optional<std::string> ReadEffort(const Fields& fields) {
  if (const std::optional<Fields> reasoning = SettingsUnder(fields, "reasoning")) {
    if (auto effort = reasoning->Text("effort")) return effort;
  }
  return fields.Text(HasThinkLevel(fields) ? "think" : "reasoning_effort");
}

std::optional<bool> ReadThinkingSwitch(const Fields& fields) {
  for (const char* key : {"reasoning", "thinking"}) {
    const std::optional<Fields> settings = SettingsUnder(fields, key);
    if (!settings && fields.Find(key) != nullptr) return fields.Bool(key);
    if (!settings) continue;
    if (const auto enabled = settings->Bool("enabled")) return enabled;
    if (const auto type = settings->Text("type")) return type != "disabled";
  }
  const bool has_think_switch = fields.Find("think") != nullptr && !HasThinkLevel(fields);
  return fields.Bool(has_think_switch ? "think" : "enable_thinking");
}

}  // namespace

std::string ReadTemplateKwargs(const Fields& fields) {
  OrderedJson kwargs = OrderedJson::object();
  if (fields.Object("chat_template_kwargs")) kwargs = *fields.Find("chat_template_kwargs");
  auto& members = kwargs.get_ref<OrderedJson::object_t&>();
  if (const std::optional<std::string> effort = ReadEffort(fields)) {
    std::erase_if(members, [](const auto& member) { return member.first == "reasoning_effort"; });
    members.emplace("reasoning_effort", *effort);
  }
  const std::optional<bool> thinks = ReadThinkingSwitch(fields);
  if (thinks && members.Find("enable_thinking") == nullptr) {
    members.emplace("enable_thinking", *thinks);
  }
  return kwargs.dump();
}

}  // namespace spillway
