#include <nlohmann/json.hpp>
#include <utility>

#include "engine/text/reply/tool_calls/tool_call_parser.h"
#include "server/api/openai/read_conversation.h"
#include "server/api/openai/read_tools.h"
#include "server/api/responses/custom_tool.h"
#include "server/api/responses/read_request.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

std::string TextOrJson(const Fields& item, const char* key) {
  const OrderedJson* value = item.Find(key);
  return value == nullptr || value->is_string() ? item.RequiredString(key) : value->dump();
}

// The tools in these items are read by ReadResponseTools. A search that a provider ran in an
// earlier turn has left nothing else for the model to see.
bool AddsNoMessage(const Fields& item, const std::string& type) {
  if (type == "additional_tools" || type == "web_search_call") return true;
  return (type == "tool_search_call" || type == "tool_search_output") &&
         (item.String("execution") == "server" || !item.Has("call_id"));
}

// The API lists a turn's reasoning, text and calls as separate items, where a template expects one
// assistant message.
class InputItems {
 public:
  InputItems(std::vector<ChatMessage>& messages, const ToolCatalog& catalog)
      : messages_(messages), catalog_(catalog) {}

  void Read(const Fields& item) {
    const bool is_reference = !item.Has("role") && item.Has("id");
    const std::string type =
        item.String("type").value_or(is_reference ? "item_reference" : "message");
    if (type == "message") {
      ReadMessage(item);
    } else if (type == "reasoning") {
      if (!reasoning_.empty()) reasoning_ += '\n';
      reasoning_ += ReadContent(item, item.AsksFor("content") ? "content" : "summary", false);
    } else if (type == "function_call") {
      AddCall(item, CalledName(item), ReadArguments(item));
    } else if (type == "custom_tool_call") {
      AddCall(item, CalledName(item), ArgumentsOfCustomInput(item.RequiredString("input")));
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      AppendContent(item, "output", true, BeginResult(item, "call_id"));
    } else if (AddsNoMessage(item, type)) {
      return;
    } else if (const BuiltinTool* called = BuiltinToolOfCall(type)) {
      AddCall(item, called->type, TextOrJson(item, called->member));
    } else if (BuiltinToolOfOutput(type) != nullptr) {
      ReadBuiltinResult(item, type);
    } else {
      item.Reject("type",
                  fmt::format("is {}, but this server stores nothing and takes text only; send "
                              "messages, reasoning, and the calls and outputs of your own tools",
                              Printable(type)));
    }
  }

 private:
  void ReadMessage(const Fields& item) {
    const std::string role = item.RequiredString("role");
    if (role != "user" && role != "assistant" && role != "system" && role != "developer") {
      item.Reject("role",
                  fmt::format("is {}; use user, assistant, system or developer", Printable(role)));
    }
    const bool follows_calls = role == "assistant" && InTurn() && reasoning_.empty() &&
                               !messages_.back().tool_calls.empty();
    AppendContent(item, "content", true, follows_calls ? messages_.back() : Begin(role));
  }

  [[nodiscard]] std::string CalledName(const Fields& item) const {
    return catalog_.FunctionName(item.String("namespace").value_or(""),
                                 item.RequiredString("name"));
  }

  void AddCall(const Fields& item, std::string name, std::string arguments) {
    ChatMessage& turn = InTurn() ? messages_.back() : Begin("assistant");
    turn.reasoning_content += std::exchange(reasoning_, {});
    turn.tool_calls.push_back({.id = item.RequiredString("call_id"),
                               .name = std::move(name),
                               .arguments = std::move(arguments)});
  }

  ChatMessage& BeginResult(const Fields& item, const char* id_key) {
    ChatMessage& result = Begin("tool");
    result.tool_call_id = item.RequiredString(id_key);
    return result;
  }

  void ReadBuiltinResult(const Fields& item, const std::string& type) {
    // This type of item may give the call's id in `id`.
    const bool lacks_call_id = type == "local_shell_call_output" && !item.Has("call_id");
    std::string& text = BeginResult(item, lacks_call_id ? "id" : "call_id").content;
    if (type == "tool_search_output") {
      text = NamesOfFoundTools(item);
    } else if (type == "apply_patch_call_output") {
      text = item.RequiredString("status");
      if (item.AsksFor("output")) text += ": " + item.RequiredString("output");
    } else {
      text = TextOrJson(item, "output");
    }
  }

  // The found tools are offered with the others, so the search's result need only name them.
  [[nodiscard]] std::string NamesOfFoundTools(const Fields& item) const {
    std::string names;
    for (const Fields& found : item.Objects("tools")) {
      const std::string name = found.String("name").value_or("");
      if (found.String("type") != "namespace") names += '\n' + name;
      if (name.size() > kMaxToolNameBytes) continue;
      for (const Fields& tool : found.Objects("tools")) {
        names += '\n' + catalog_.FunctionName(name, tool.String("name").value_or(""));
      }
    }
    return names.empty() ? "No tools were found." : "These tools can be called:" + names;
  }

  [[nodiscard]] bool InTurn() const {
    return !messages_.empty() && messages_.back().role == "assistant";
  }

  // Reasoning that led to no answer is dropped.
  ChatMessage& Begin(const std::string& role) {
    std::string reasoning = std::exchange(reasoning_, {});
    ChatMessage& message = messages_.emplace_back(ChatMessage{.role = role});
    if (role == "assistant") message.reasoning_content = std::move(reasoning);
    return message;
  }

  std::vector<ChatMessage>& messages_;
  const ToolCatalog& catalog_;
  std::string reasoning_;  // of the assistant's next item
};

}  // namespace

std::vector<ChatMessage> ReadInput(const Fields& fields, const ToolCatalog& catalog) {
  std::vector<ChatMessage> messages;
  // As a developer message, the instructions are joined with any system message of the input.
  if (std::string instructions = fields.String("instructions").value_or("");
      !instructions.empty()) {
    messages.push_back({.role = "developer", .content = std::move(instructions)});
  }
  if (fields.IsString("input")) {
    messages.push_back({.role = "user", .content = fields.RequiredString("input")});
  } else {
    InputItems items(messages, catalog);
    for (const Fields& item : fields.Objects("input")) items.Read(item);
  }
  if (messages.empty()) {
    fields.Reject("input", "holds no message; send a string or an array of items");
  }
  return messages;
}

}  // namespace spillway
