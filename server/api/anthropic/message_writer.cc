#include "server/api/anthropic/message_writer.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/anthropic/errors.h"
#include "server/api/fields.h"
#include "server/api/json_text.h"
#include "server/service/random_ids.h"

namespace spillway {
namespace {

// Clients send a thinking block back only if it has a signature. Nothing here checks one.
constexpr std::string_view kThinkingSignature = "c3BpbGx3YXk=";
constexpr std::string_view kNotStopped = R"("stop_reason":null,"stop_sequence":null)";

// Claude Code drops the thinking of a resumed session if the replies name another model than it
// asked for, and that would cost the cached prefix.
std::string_view NameInReply(const GenerationRequest& request, const ServedModel& model) {
  constexpr size_t kMaxEchoedBytes = 1024;
  const bool echoes = !request.model.empty() && request.model.size() <= kMaxEchoedBytes;
  return echoes ? request.model : model.name;
}

// The three counts of input add up to the prompt. Filling the cache is not counted apart.
std::string MessageUsage(const Usage& usage) {
  return fmt::format(
      R"({{"input_tokens":{},"cache_creation_input_tokens":0,"cache_read_input_tokens":{},)"
      R"("output_tokens":{},"output_tokens_details":{{"thinking_tokens":{}}}}})",
      usage.prompt_tokens - usage.cached_tokens, usage.cached_tokens, usage.completion_tokens,
      usage.reasoning_tokens);
}

std::string ThinkingBlock(std::string_view text, std::string_view signature) {
  return fmt::format(R"({{"type":"thinking","thinking":{},"signature":"{}"}})", Quote(text),
                     signature);
}

std::string TextBlock(std::string_view text) {
  return fmt::format(R"({{"type":"text","text":{}}})", Quote(text));
}

std::string ToolUseBlock(const ReplyToolCall& call, std::string_view input) {
  // Ids of another form are what the model's template requires, and stay as they are.
  constexpr std::string_view kOpenAiPrefix = "call_";
  const std::string id = call.id.starts_with(kOpenAiPrefix)
                             ? "toolu_" + call.id.substr(kOpenAiPrefix.size())
                             : call.id;
  return fmt::format(R"({{"type":"tool_use","id":{},"name":{},"input":{}}})", Quote(id),
                     Quote(call.name), input);
}

// The input has to be an object, even for a call that was cut short. An empty one would pass
// malformed arguments off as a valid call, so those are wrapped as text.
std::string ToolInput(const ReplyToolCall& call, bool cut_short) {
  const OrderedJson input = ParseOrDiscard(call.arguments);
  if (input.is_object()) return input.dump();
  return cut_short ? "{}" : fmt::format(R"({{"INVALID_JSON":{}}})", Quote(call.arguments));
}

}  // namespace

MessageWriter::MessageWriter(const ServedModel& model, const GenerationRequest& request,
                             std::vector<std::string> tool_paths)
    : head_(fmt::format(R"("id":"msg_{}","type":"message","role":"assistant","model":{})",
                        NewReplyId(), Quote(NameInReply(request, model)))),
      max_context_(model.max_context),
      stop_sequences_(request.stopping.stop),
      tool_paths_(std::move(tool_paths)) {}

std::string MessageWriter::Whole(const Update& update) {
  const ReplyChoice& reply = update.choices.front();
  std::string blocks;
  if (!reply.reasoning.empty()) blocks = ThinkingBlock(reply.reasoning, kThinkingSignature);
  if (!reply.text.empty()) AppendJson(blocks, TextBlock(reply.text));
  for (const ReplyToolCall& call : reply.tool_calls) {
    const bool cut_short =
        reply.finish == FinishReason::kLength && &call == &reply.tool_calls.back();
    AppendJson(blocks, ToolUseBlock(call, ToolInput(call, cut_short)));
  }
  return fmt::format(R"({{{},"content":[{}],{},"usage":{}}})", head_, blocks,
                     StopMembers(reply, update.usage), MessageUsage(update.usage));
}

// Many clients read the counts of input only from message_start, and the cached part is known only
// once the prompt has been read. So that event waits for the first token, or the first keep-alive.
std::string MessageWriter::Events(const Update& update) {
  for (const ReplyChoice& piece : update.choices) {
    if (!started_) StartMessage(update.usage);
    AddPiece(piece);
    if (!piece.finish) continue;
    StopBlock();
    AddEvent("message_delta",
             fmt::format(R"("delta":{{{}}},"usage":{})", StopMembers(piece, update.usage),
                         MessageUsage(update.usage)));
  }
  if (update.end && update.end->ok()) {
    AddEvent("message_stop");
  } else if (update.end) {
    events_ += fmt::format("event: error\ndata: {}\n\n",
                           AnthropicErrorBody(RenameErrorField(*update.end)));
  }
  return std::exchange(events_, {});
}

std::string MessageWriter::KeepAlive(const Usage& usage) {
  started_ ? AddEvent("ping") : StartMessage(usage);
  return std::exchange(events_, {});
}

absl::Status MessageWriter::RenameErrorField(const absl::Status& error) const {
  return WithAnthropicField(error, tool_paths_);
}

std::string MessageWriter::StopMembers(const ReplyChoice& last, const Usage& usage) const {
  const char* reason = "end_turn";
  std::string sequence = "null";
  if (last.finish == FinishReason::kToolCalls) {
    reason = "tool_use";
  } else if (last.finish == FinishReason::kLength) {
    const bool is_full = usage.prompt_tokens + usage.completion_tokens >= max_context_;
    reason = is_full ? "model_context_window_exceeded" : "max_tokens";
  } else if (std::ranges::count(stop_sequences_, last.stop_string) > 0) {
    // A stop string of the model's own is the end of its turn.
    reason = "stop_sequence";
    sequence = Quote(last.stop_string);
  }
  return fmt::format(R"("stop_reason":"{}","stop_sequence":{})", reason, sequence);
}

void MessageWriter::AddEvent(std::string_view type, std::string_view members) {
  events_ += fmt::format("event: {0}\ndata: {{\"type\":\"{0}\"{1}{2}}}\n\n", type,
                         members.empty() ? "" : ",", members);
}

void MessageWriter::StartMessage(const Usage& usage) {
  started_ = true;
  const Usage input{.prompt_tokens = usage.prompt_tokens, .cached_tokens = usage.cached_tokens};
  AddEvent("message_start", fmt::format(R"("message":{{{},"content":[],{},"usage":{}}})", head_,
                                        kNotStopped, MessageUsage(input)));
  AddEvent("ping");
}

void MessageWriter::AddPiece(const ReplyChoice& piece) {
  const auto add_input = [this](const ReplyToolCall& call) {
    if (!call.arguments.empty()) AddDelta("input_json_delta", "partial_json", call.arguments);
  };
  // One token can end a call and begin some text, and a block cannot be opened again.
  for (const ReplyToolCall& call : piece.tool_calls) {
    if (call.id.empty() && open_ == Block::kToolUse) add_input(call);
  }
  if (!piece.reasoning.empty()) {
    if (open_ != Block::kThinking) StartBlock(Block::kThinking, ThinkingBlock("", ""));
    AddDelta("thinking_delta", "thinking", piece.reasoning);
  }
  if (!piece.text.empty()) {
    if (open_ != Block::kText) StartBlock(Block::kText, TextBlock(""));
    AddDelta("text_delta", "text", piece.text);
  }
  for (const ReplyToolCall& call : piece.tool_calls) {
    if (call.id.empty()) continue;
    StartBlock(Block::kToolUse, ToolUseBlock(call, "{}"));
    add_input(call);
  }
}

void MessageWriter::StartBlock(Block kind, std::string_view block) {
  StopBlock();
  open_ = kind;
  AddEvent("content_block_start", fmt::format(R"("index":{},"content_block":{})", ++index_, block));
}

void MessageWriter::AddDelta(std::string_view type, std::string_view key, std::string_view text) {
  AddEvent("content_block_delta", fmt::format(R"("index":{},"delta":{{"type":"{}","{}":{}}})",
                                              index_, type, key, Quote(text)));
}

void MessageWriter::StopBlock() {
  if (open_ == Block::kNone) return;
  if (open_ == Block::kThinking) AddDelta("signature_delta", "signature", kThinkingSignature);
  AddEvent("content_block_stop", fmt::format(R"("index":{})", index_));
  open_ = Block::kNone;
}

}  // namespace spillway
