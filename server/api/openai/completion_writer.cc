#include "server/api/openai/completion_writer.h"

#include <algorithm>
#include <ctime>

#include "server/api/json_text.h"
#include "server/api/openai/logprobs.h"
#include "server/api/openai/openai.h"
#include "server/api/openai/read_tools.h"
#include "server/service/errors.h"
#include "server/service/random_ids.h"

namespace spillway {
namespace {

const char* ObjectType(const CompletionStyle& style) {
  if (!style.chat) return "text_completion";
  return style.stream ? "chat.completion.chunk" : "chat.completion";
}

const char* FinishText(std::optional<FinishReason> reason, const CompletionStyle& style) {
  if (!reason) return "null";
  if (*reason == FinishReason::kToolCalls) {
    return style.legacy_functions ? R"("function_call")" : R"("tool_calls")";
  }
  return *reason == FinishReason::kStop ? R"("stop")" : R"("length")";
}

// Clients concatenate every string in a call's deltas, so the name is sent only once.
std::string FunctionObject(const ReplyToolCall& call) {
  return fmt::format(R"({{{}"arguments":{}}})",
                     call.name.empty() ? "" : R"("name":)" + Quote(call.name) + ',',
                     Quote(call.arguments));
}

std::string ToolCallObject(const ReplyToolCall& call, bool stream) {
  std::string members = stream ? fmt::format(R"("index":{},)", call.index) : "";
  if (!call.id.empty()) members += fmt::format(R"("id":{},"type":"function",)", Quote(call.id));
  return fmt::format(R"({{{}"function":{}}})", members, FunctionObject(call));
}

std::string CallMembers(const std::vector<ReplyToolCall>& calls, const CompletionStyle& style) {
  if (calls.empty()) return "";
  if (!style.legacy_functions) {
    const auto write = [&](const ReplyToolCall& c) { return ToolCallObject(c, style.stream); };
    return fmt::format(R"(,"tool_calls":[{}])", JoinJson(calls, write));
  }
  ReplyToolCall joined;
  for (const ReplyToolCall& piece : calls) {
    if (piece.index != 0) break;
    joined.name += piece.name;
    joined.arguments += piece.arguments;
  }
  return R"(,"function_call":)" + FunctionObject(joined);
}

std::string UsageObject(const Usage& usage) {
  return fmt::format(R"({{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{}}},)"
                     R"("completion_tokens_details":{{"reasoning_tokens":{}}}}})",
                     usage.prompt_tokens, usage.completion_tokens,
                     usage.prompt_tokens + usage.completion_tokens, usage.cached_tokens,
                     usage.reasoning_tokens);
}

std::string Event(const std::string& data) { return "data: " + data + "\n\n"; }

}  // namespace

CompletionWriter::CompletionWriter(const ServedModel& model, CompletionStyle style)
    : tokenizer_(model.tokenizer.get()),
      style_(style),
      head_(fmt::format(R"("id":"{}-{}","object":"{}","created":{},"model":{})",
                        style.chat ? "chatcmpl" : "cmpl", NewReplyId(), ObjectType(style),
                        std::time(nullptr), Quote(model.name))) {}

std::string CompletionWriter::Whole(const Update& update) {
  const auto write = [this](const ReplyChoice& choice) { return ChoiceObject(choice); };
  return Envelope(JoinJson(update.choices, write), &update.usage);
}

std::string CompletionWriter::Events(const Update& update) {
  std::string events;
  for (const ReplyChoice& piece : update.choices) {
    streamed_tokens_ += piece.generated_tokens;
    const bool silent = piece.text.empty() && piece.reasoning.empty() && piece.tool_calls.empty();
    if (silent && !piece.finish && !style_.logprobs && !style_.continuous_usage) continue;
    Usage so_far = update.usage;
    so_far.completion_tokens = streamed_tokens_;
    so_far.reasoning_tokens = std::min(so_far.reasoning_tokens, streamed_tokens_);
    events += Event(Envelope(ChoiceObject(piece), style_.continuous_usage ? &so_far : nullptr));
    role_sent_.set(piece.index);
  }
  if (!update.end) return events;
  if (!update.end->ok()) {
    events += Event(OpenAiErrorBody(*update.end));
  } else if (style_.include_usage) {
    events += Event(Envelope("", &update.usage));
  }
  return events + Event("[DONE]");
}

absl::Status CompletionWriter::RenameErrorField(const absl::Status& error) const {
  if (!style_.legacy_functions) return error;
  const FieldPath path = FieldPathOf(error);
  if (path.field == "tool_choice") return RenameField(error, "function_call");
  if (path.field != "tools") return error;
  if (!path.index) return RenameField(error, "functions");
  if (path.member.empty()) return error;
  return RenameField(error, fmt::format("functions[{}]{}", *path.index, FlatToolMember(path)));
}

std::string CompletionWriter::MessageMembers(const ReplyChoice& choice) const {
  const bool about_calls = !choice.tool_calls.empty() || choice.finish == FinishReason::kToolCalls;
  // Some clients take any string as the end of the reasoning, even an empty one.
  const bool no_content =
      choice.text.empty() && (about_calls || (style_.stream && !choice.reasoning.empty()));
  std::string members = role_sent_[choice.index] ? "" : R"("role":"assistant",)";
  members += R"("content":)" + (no_content ? "null" : Quote(choice.text));
  if (!choice.reasoning.empty()) members += R"(,"reasoning_content":)" + Quote(choice.reasoning);
  return members + CallMembers(choice.tool_calls, style_);
}

std::string CompletionWriter::ChoiceObject(const ReplyChoice& choice) const {
  const std::string content =
      style_.chat ? fmt::format(R"("{}":{{{}}})", style_.stream ? "delta" : "message",
                                MessageMembers(choice))
                  : R"("text":)" + Quote(choice.text);
  const auto write_logprobs = style_.chat ? ChatLogprobs : CompletionLogprobs;
  return fmt::format(
      R"({{"index":{},{},"logprobs":{},"finish_reason":{}}})", choice.index, content,
      style_.logprobs ? write_logprobs(choice.tokens, *tokenizer_, style_.tokens_as_ids) : "null",
      FinishText(choice.finish, style_));
}

std::string CompletionWriter::Envelope(const std::string& choices, const Usage* usage) const {
  std::string tail = style_.include_usage ? R"(,"usage":null)" : "";
  if (usage != nullptr) tail = R"(,"usage":)" + UsageObject(*usage);
  return fmt::format(R"({{{},"choices":[{}]{}}})", head_, choices, tail);
}

}  // namespace spillway
