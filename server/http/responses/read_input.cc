#include "server/http/responses/read_input.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "server/http/read_conversation.h"
#include "server/http/read_tools.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

// The API lists a turn's reasoning, text and calls as separate items, where a template expects one
// assistant message.
class InputItems {
 public:
  explicit InputItems(std::vector<ChatMessage>& messages) : messages_(messages) {}

  void Read(const Fields& item) {
    const bool is_reference = item.Find("role") == nullptr && item.Find("id") != nullptr;
    const std::string type =
        item.Text("type").value_or(is_reference ? "item_reference" : "message");
    if (type == "message") {
      ReadMessage(item);
    } else if (type == "reasoning") {
      if (!reasoning_.empty()) reasoning_ += '\n';
      reasoning_ += ReadContent(item, item.AsksFor("content") ? "content" : "summary", false);
    } else if (type == "function_call") {
      ReadCall(item);
    } else if (type == "function_call_output") {
      ReadResult(item);
    } else {
      item.Fail("type",
                fmt::format("is {}, but this server stores nothing and takes text only; send "
                            "message, reasoning, function_call or function_call_output",
                            Printable(type)));
    }
  }

 private:
  void ReadMessage(const Fields& item) {
    const std::string role = item.RequiredText("role");
    if (role != "user" && role != "assistant" && role != "system" && role != "developer") {
      item.Fail("role",
                fmt::format("is {}; use user, assistant, system or developer", Printable(role)));
    }
    const bool follows_calls = role == "assistant" && InTurn() && reasoning_.empty() &&
                               !messages_.back().tool_calls.empty();
    AppendContent(item, "content", true, follows_calls ? messages_.back() : Begin(role));
  }

  void ReadCall(const Fields& item) {
    PastToolCall call{.id = item.RequiredText("call_id"),
                      .name = item.RequiredText("name"),
                      .arguments = ReadArguments(item)};
    ChatMessage& turn = InTurn() ? messages_.back() : Begin("assistant");
    turn.reasoning_content += std::exchange(reasoning_, {});
    turn.tool_calls.push_back(std::move(call));
  }

  void ReadResult(const Fields& item) {
    ChatMessage& result = Begin("tool");
    result.tool_call_id = item.RequiredText("call_id");
    AppendContent(item, "output", true, result);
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
  std::string reasoning_;  // of the assistant's next item
};

}  // namespace

std::vector<ChatMessage> ReadInput(const Fields& fields) {
  std::vector<ChatMessage> messages;
  // As a developer message, it joins any system message of the input.
  if (std::string instructions = fields.Text("instructions").value_or(""); !instructions.empty()) {
    messages.push_back({.role = "developer", .content = std::move(instructions)});
  }
  const WireJson* input = fields.Find("input");
  if (input != nullptr && input->is_string()) {
    messages.push_back({.role = "user", .content = input->get<std::string>()});
  } else {
    InputItems items(messages);
    for (const Fields& item : fields.Objects("input")) items.Read(item);
  }
  if (messages.empty())
    fields.Fail("input", "holds no message; send a string or an array of items");
  return messages;
}

}  // namespace spillway
