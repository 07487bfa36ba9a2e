#include "server/service/prompt/template_workarounds.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

namespace spillway {
namespace {

const std::string& RoleOfEntry(const TemplateJson& message) {
  return message.at("role").get_ref<const std::string&>();
}

bool GivesInstructions(const TemplateJson& message) {
  return RoleOfEntry(message) == "system" || RoleOfEntry(message) == "developer";
}

TemplateJson EmptyEntry(const char* role) { return {{"role", role}, {"content", ""}}; }

void AddParagraph(TemplateJson& message, const char* key, const std::string& paragraph) {
  if (paragraph.empty()) return;
  if (!message.contains(key)) message[key] = "";
  auto& text = message[key].get_ref<std::string&>();
  if (!text.empty()) text += "\n\n";
  text += paragraph;
}

void MergeEntries(TemplateJson& first, const TemplateJson& second) {
  for (const char* key : {"content", "reasoning_content", "thinking"}) {
    AddParagraph(first, key, second.value(key, ""));
  }
}

// Models learned to write JSON as Python does, with a space after each comma and colon.
std::string JsonAsModelsWrite(const TemplateJson& value) {
  std::string text;
  bool in_string = false;
  bool escaped = false;
  for (const char byte : value.dump()) {
    text += byte;
    if (byte == '"' && !escaped) in_string = !in_string;
    if (!in_string && (byte == ',' || byte == ':')) text += ' ';
    escaped = byte == '\\' && !escaped;
  }
  return text;
}

// The calls are spelled as the model wrote them, so its reply is still in the prefix cache, and its
// history sets the right example. A marker that is a special token cannot stand in a message, so
// those styles get Llama's form, which is plain JSON that any model can read.
void WriteCallsAsText(TemplateJson& message, const ToolSyntax& tools) {
  if (!message.contains("tool_calls")) return;
  const bool has_own_form = tools.marker == "<tool_call>" && tools.style != ToolStyle::kQwenXml;
  const ToolSyntax syntax = has_own_form ? tools : SyntaxOfStyle(ToolStyle::kLlama);
  std::string calls;
  for (const TemplateJson& call : std::as_const(message).at("tool_calls")) {
    const TemplateJson& function = call.at("function");
    calls += fmt::format("{}{}{}{}{}{}", calls.empty() ? syntax.open : syntax.separator,
                         syntax.before_name, function.at("name").get_ref<const std::string&>(),
                         syntax.before_arguments, JsonAsModelsWrite(function.at("arguments")),
                         syntax.after_arguments);
  }
  AddParagraph(message, "content", calls.append(syntax.close));
  message.erase("tool_calls");
}

// Collects messages into an order that the template accepts.
class TurnOrder {
 public:
  explicit TurnOrder(Workarounds workarounds) : workarounds_(workarounds) {}

  void Add(TemplateJson message) {
    message["role"] = RoleFor(RoleOfEntry(message));
    const std::string role = RoleOfEntry(message);
    const std::string last = turns_.empty() ? "" : RoleOfEntry(turns_.back());
    if (role == last && Merges(message)) {
      MergeEntries(turns_.back(), message);
      return;
    }
    if (const char* missing = RoleBetween(last, role)) Add(EmptyEntry(missing));
    if (role != "system") last_speaker_ = role;
    turns_.push_back(std::move(message));
  }

  TemplateJson::array_t Finish() && {
    const auto is_users = [](const TemplateJson& turn) { return RoleOfEntry(turn) == "user"; };
    if (workarounds_.Has(Workaround::kAddUserIfNone) && std::ranges::none_of(turns_, is_users)) {
      turns_.insert(std::ranges::find_if_not(turns_, GivesInstructions), EmptyEntry("user"));
    }
    if (workarounds_.Has(Workaround::kAddSystemFirst) && !GivesInstructions(turns_.front())) {
      turns_.insert(turns_.begin(), EmptyEntry("system"));
    }
    return std::move(turns_);
  }

 private:
  [[nodiscard]] std::string RoleFor(const std::string& role) const {
    if (role == "system" || role == "developer") {
      return workarounds_.Has(InstructionAsUser(role == "developer")) ? "user" : "system";
    }
    if (role == "function" && workarounds_.Has(Workaround::kFunctionAsUser)) return "user";
    if (role != "tool") return role;
    const bool follows_call = !turns_.empty() && (turns_.back().contains("tool_calls") ||
                                                  RoleOfEntry(turns_.back()) == "tool");
    const bool is_refused = workarounds_.Has(Workaround::kToolAsUser) ||
                            (!follows_call && workarounds_.Has(Workaround::kToolWithoutCallAsUser));
    return is_refused ? "user" : "tool";
  }

  // Returns the workaround that applies to a system or developer message at this position.
  [[nodiscard]] Workaround InstructionAsUser(bool developer) const {
    using enum Workaround;
    if (last_speaker_.empty()) return kLeadingSystemAsUser;
    if (last_speaker_ == "user")
      return developer ? kDeveloperAfterUserAsUser : kSystemAfterUserAsUser;
    if (last_speaker_ == "assistant") {
      return developer ? kDeveloperAfterAssistantAsUser : kSystemAfterAssistantAsUser;
    }
    return developer ? kDeveloperAfterToolAsUser : kSystemAfterToolAsUser;
  }

  // Says whether a message that has the same role as the previous one is merged into it.
  [[nodiscard]] bool Merges(const TemplateJson& message) const {
    const std::string& role = RoleOfEntry(message);
    if (role == "system")
      return last_speaker_.empty() && workarounds_.Has(Workaround::kMergeSystems);
    if (role == "user") return workarounds_.Has(Workaround::kMergeUsers);
    // Some templates drop the text beside a call.
    return role == "assistant" && workarounds_.Has(Workaround::kMergeAssistants) &&
           !message.contains("tool_calls") && !turns_.back().contains("tool_calls");
  }

  // Returns the role of an empty message that has to go between these two, or null.
  [[nodiscard]] const char* RoleBetween(const std::string& last, const std::string& role) const {
    using enum Workaround;
    if (role == "user" && last == "tool" && workarounds_.Has(kAddAssistantAfterTool))
      return "assistant";
    if (role != "assistant") return nullptr;
    if (last == "assistant" && workarounds_.Has(kMergeAssistants)) return "user";
    const bool is_refused = workarounds_.Has(last.empty() ? kAddUserFirst : kAddUserAfterSystem);
    return last_speaker_.empty() && is_refused ? "user" : nullptr;
  }

  Workarounds workarounds_;
  TemplateJson::array_t turns_;
  std::string last_speaker_;  // the last role other than system
};

void AdaptContent(TemplateJson& message, Workarounds workarounds) {
  using enum Workaround;
  struct RoleWorkarounds {
    const char* role;
    Workaround fill;
    Workaround as_parts;
  };
  constexpr RoleWorkarounds kByRole[] = {{"system", kFillSystem, kSystemAsParts},
                                         {"user", kFillUser, kUserAsParts},
                                         {"assistant", kFillAssistant, kAssistantAsParts},
                                         {"tool", kFillTool, kToolAsParts}};
  TemplateJson& content = message.at("content");
  for (const auto& [role, fill, as_parts] : kByRole) {
    if (RoleOfEntry(message) != role) continue;
    const bool is_empty =
        content.get_ref<const std::string&>().empty() && !message.contains("tool_calls");
    if (is_empty && workarounds.Has(fill)) content = "...";
    if (!workarounds.Has(as_parts)) continue;
    TemplateJson part = {{"type", "text"}};
    part["text"] = std::exchange(content, TemplateJson::array());
    content.push_back(std::move(part));
  }
}

}  // namespace

TemplateJson ApplyWorkarounds(TemplateJson messages, Workarounds workarounds,
                              const ToolSyntax& tools) {
  auto& entries = messages.get_ref<TemplateJson::array_t&>();
  // Models were trained with one system message, which the leading developer messages join.
  if (std::any_of(entries.begin(), std::ranges::find_if_not(entries, GivesInstructions),
                  [](const TemplateJson& entry) { return RoleOfEntry(entry) == "developer"; })) {
    workarounds = workarounds.With({Workaround::kMergeSystems});
  }
  TurnOrder order(workarounds);
  for (TemplateJson& message : entries) {
    if (workarounds.Has(Workaround::kCallsAsText)) WriteCallsAsText(message, tools);
    order.Add(std::move(message));
  }
  entries = std::move(order).Finish();
  for (TemplateJson& message : entries) AdaptContent(message, workarounds);
  return messages;
}

}  // namespace spillway
