#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>
#include <utility>

#include "server/api/anthropic/read_request.h"
#include "server/api/openai/read_conversation.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

void AppendTextPart(std::string_view text, ChatMessage& message) {
  if (text.empty()) return;
  if (!message.content.empty()) {
    message.part_breaks.push_back(message.content.size());
    message.content += '\n';
  }
  message.content += text;
}

// These blocks come from Anthropic's own servers, in a session that began there. They hold nothing
// that another model could read.
bool IsServerBlock(std::string_view type) {
  return type == "redacted_thinking" || type == "server_tool_use" || type == "mcp_tool_use" ||
         type == "mcp_tool_listing" || type == "fallback" || type.ends_with("_tool_result");
}

bool IsToolResult(const Fields& block) { return block.String("type") == "tool_result"; }

// Turns content blocks into the messages that a chat template expects. How a block is read never
// depends on later messages, so a conversation that grows keeps its cached prefix.
class TurnReader {
 public:
  explicit TurnReader(OfferedTools& tools) : tools_(tools) {}

  void ReadSystem(const Fields& fields) {
    if (!fields.Has("system")) return;
    ReadParts(fields, "system", Turn("system"));
    if (messages_.back().content.empty()) messages_.pop_back();
  }

  void ReadMessage(const Fields& entry) {
    const std::string role = entry.RequiredString("role");
    if (role != "user" && role != "assistant" && role != "system") {
      entry.Reject("role", fmt::format("is {}; use user, assistant or system", Printable(role)));
    }
    // A system message may only change settings.
    if (role == "system" && !entry.AsksFor("content")) return;
    entry.Require("content", "a string or an array of blocks");
    const std::vector<Fields> blocks =
        entry.IsArray("content") ? entry.Objects("content") : std::vector<Fields>();
    answers_calls_ = std::ranges::any_of(blocks, IsToolResult);
    if (blocks.empty()) ReadParts(entry, "content", Turn(role));
    // Templates need the results directly after their calls.
    for (const Fields& block : blocks) {
      if (IsToolResult(block)) ReadResult(block, role);
    }
    for (const Fields& block : blocks) {
      if (!IsToolResult(block)) ReadBlock(block, Turn(role));
    }
  }

  std::vector<ChatMessage> Finish() && { return std::move(messages_); }

 private:
  // Consecutive messages of one role are one turn.
  ChatMessage& Turn(const std::string& role) {
    if (messages_.empty() || messages_.back().role != role) messages_.push_back({.role = role});
    return messages_.back();
  }

  void ReadResult(const Fields& block, const std::string& role) {
    if (role != "user") block.Reject("type", "is tool_result; send it in a user message");
    ChatMessage result{.role = "tool", .tool_call_id = block.RequiredString("tool_use_id")};
    ReadParts(block, "content", result);
    // Templates have no field for a failure.
    const bool failed = block.Bool("is_error").value_or(block.String("status") == "failed");
    if (failed && !result.content.starts_with("Error")) {
      constexpr std::string_view kFailed = "Error: ";
      result.content.insert(0, kFailed);
      for (size_t& part_break : result.part_breaks) part_break += kFailed.size();
    }
    messages_.push_back(std::move(result));
  }

  void ReadBlock(const Fields& block, ChatMessage& turn) {
    const std::string type = block.RequiredString("type");
    if (type != "thinking" && type != "tool_use") {
      if (!IsServerBlock(type)) ReadPart(block, turn);
    } else if (turn.role != "assistant") {
      block.Reject("type", fmt::format("is {}; send it in an assistant message", type));
    } else if (type == "thinking") {
      if (!turn.reasoning_content.empty()) turn.reasoning_content += '\n';
      turn.reasoning_content += block.RequiredString("thinking");
    } else {
      turn.tool_calls.push_back({.id = block.RequiredString("id"),
                                 .name = block.RequiredString("name"),
                                 .arguments = block.ObjectText("input").value_or("{}")});
    }
  }

  // Reads a string, or blocks that amount to text.
  void ReadParts(const Fields& holder, const char* key, ChatMessage& message) {
    if (!holder.IsArray(key)) {
      AppendTextPart(holder.String(key).value_or(""), message);
      return;
    }
    for (const Fields& part : holder.Objects(key)) ReadPart(part, message);
  }

  void ReadPart(const Fields& part, ChatMessage& message) {
    const std::string type = part.RequiredString("type");
    if (type == "text") {
      AppendTextPart(part.RequiredString("text"), message);
    } else if (type == "document") {
      ReadDocument(part, message);
    } else if (type == "search_result" || type == "compaction") {
      for (const char* key : {"title", "source", "content"}) ReadParts(part, key, message);
    } else if (type == "tool_reference") {
      AppendTextPart(tools_.Announce(part.RequiredString("tool_name")), message);
    } else if (type == "tool_addition" || type == "tool_removal") {
      ReadToolChange(part.RequiredObject("tool"), type == "tool_addition", message);
    } else {
      ReadUnserved(part, type, message);
    }
  }

  void ReadDocument(const Fields& document, ChatMessage& message) {
    const Fields source = document.RequiredObject("source");
    const std::string kind = source.RequiredString("type");
    if (kind != "text" && kind != "content") {
      ReadUnserved(document, "document", message);
      return;
    }
    for (const char* key : {"title", "context"}) ReadParts(document, key, message);
    ReadParts(source, kind == "text" ? "data" : "content", message);
  }

  void ReadToolChange(const Fields& tool, bool added, ChatMessage& message) {
    std::optional<std::string> name = tool.String("name");
    if (const std::optional<Fields> definition = tool.Object("definition")) {
      name = definition->String("name");
      // A tool that returns after its removal keeps its first definition.
      if (name && !tools_.names.contains(*name)) tools_.Add(*definition, /*deferred=*/true);
    }
    if (!name || (added && !tools_.names.contains(*name))) return;
    AppendTextPart(
        added ? tools_.Announce(*name) : fmt::format("The tool {} can no longer be called.", *name),
        message);
  }

  void ReadUnserved(const Fields& part, const std::string& type, ChatMessage& message) const {
    if (answers_calls_) {
      AppendTextPart(NoteOnPartLeftOut(type), message);
      return;
    }
    part.Reject("type", fmt::format("is {}, but images and files are not served; this server takes "
                                    "text only",
                                    Printable(type)));
  }

  OfferedTools& tools_;
  std::vector<ChatMessage> messages_;
  bool answers_calls_ = false;  // the message being read has a tool's result
};

}  // namespace

std::vector<ChatMessage> ReadTurns(const Fields& fields, OfferedTools& tools) {
  fields.Require("messages", "at least one");
  const std::vector<Fields> entries = fields.Objects("messages");
  if (entries.empty()) fields.Reject("messages", "is empty; send at least one");
  TurnReader reader(tools);
  reader.ReadSystem(fields);
  for (const Fields& entry : entries) reader.ReadMessage(entry);
  return std::move(reader).Finish();
}

void ContinueFinalTurn(Conversation& conversation) {
  std::vector<ChatMessage>& messages = conversation.messages;
  if (messages.empty() || messages.back().role != "assistant") return;
  const ChatMessage& last = messages.back();
  if (!last.tool_calls.empty()) return;
  if (last.content.empty() && last.reasoning_content.empty()) {
    messages.pop_back();
    return;
  }
  conversation.add_generation_prompt = false;
  conversation.continue_final_message = true;
  conversation.continues_reasoning = last.content.empty();
}

}  // namespace spillway
