#include "server/api/responses/response_writer.h"

#include <ctime>
#include <utility>

#include "server/api/json_text.h"
#include "server/api/openai/logprobs.h"
#include "server/api/openai/openai.h"
#include "server/api/openai/read_tools.h"
#include "server/service/errors.h"
#include "server/service/random_ids.h"

namespace spillway {
namespace {

// cache_write_tokens is what OpenAI bills for writing to its cache. Clients require it.
std::string ResponseUsage(const Usage& usage) {
  return fmt::format(
      R"({{"input_tokens":{},"input_tokens_details":{{"cached_tokens":{},"cache_write_tokens":0}},)"
      R"("output_tokens":{},"output_tokens_details":{{"reasoning_tokens":{}}},"total_tokens":{}}})",
      usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens, usage.reasoning_tokens,
      usage.prompt_tokens + usage.completion_tokens);
}

// A response's error takes its code from a closed list.
const char* FailureCode(const absl::Status& error) {
  if (absl::IsInvalidArgument(error)) return "invalid_prompt";
  return absl::IsResourceExhausted(error) ? "rate_limit_exceeded" : "server_error";
}

// The API's error event is flat, but openai-python raises only if it also has an `error` object.
std::string ErrorEventMembers(const absl::Status& error) {
  return fmt::format(R"("code":"{}","message":{},"param":null,"error":{})", FailureCode(error),
                     Quote(MessageOf(error)), OpenAiErrorObject(error));
}

}  // namespace

ResponseWriter::ResponseWriter(const ServedModel& model, ResponseStyle style)
    : tokenizer_(model.tokenizer.get()),
      style_(std::move(style)),
      head_(fmt::format(R"("id":"resp_{}","object":"response","created_at":{},"model":{})",
                        NewReplyId(), std::time(nullptr), Quote(model.name))),
      events_(style_.stream) {}

std::string ResponseWriter::Whole(const Update& update) {
  AddUpdate(update);
  return ResponseObject(&update);
}

std::string ResponseWriter::Events(const Update& update) {
  if (!std::exchange(started_, true)) {
    const std::string members = R"("response":)" + ResponseObject(nullptr);
    events_.Add("response.created", members);
    events_.Add("response.in_progress", members);
  }
  AddUpdate(update);
  if (!update.end) return events_.Take();
  if (!update.end->ok()) events_.Add("error", ErrorEventMembers(*update.end));
  events_.Add(fmt::format("response.{}", StatusAfter(&update)),
              R"("response":)" + ResponseObject(&update));
  return events_.Take();
}

absl::Status ResponseWriter::RenameErrorField(const absl::Status& error) const {
  const std::vector<ClientTool>& tools = style_.catalog.tools();
  const FieldPath path = FieldPathOf(error);
  if (path.field == "tools" && path.index && *path.index < tools.size()) {
    return RenameField(error, tools[*path.index].path + FlatToolMember(path));
  }
  if (path.field == "max_tokens") return RenameField(error, "max_output_tokens");
  if (path.field != "messages") return error;
  // Messages are not numbered as input items are, so the whole field is named.
  const std::string code = ErrorCodeOf(error);
  if (!style_.asks_truncation || code != "context_length_exceeded") {
    return RenameField(error, "input");
  }
  absl::Status noted = InvalidArgument("{} (truncation: auto is not supported)", MessageOf(error));
  return WithErrorCode(WithParam(std::move(noted), "input"), code);
}

void ResponseWriter::AddUpdate(const Update& update) {
  for (const ReplyChoice& piece : update.choices) {
    if (style_.logprobs) CollectLogprobs(piece, update.usage.reasoning_tokens);
    if (!piece.reasoning.empty()) items_.AddReasoning(piece.reasoning);
    if (!piece.text.empty()) items_.AddText(piece.text, std::exchange(unsent_logprobs_, {}));
    for (const ReplyToolCall& call : piece.tool_calls) items_.AddCall(call);
    if (!piece.tool_calls.empty()) unsent_logprobs_.clear();
    if (!piece.finish) continue;
    truncated_ = piece.finish == FinishReason::kLength;
    items_.Finish(truncated_);
  }
}

// Only a message item can hold log-probabilities, so reasoning and special tokens are left out.
void ResponseWriter::CollectLogprobs(const ReplyChoice& piece, int64_t reasoning_tokens) {
  for (const ReplyToken& token : piece.tokens) {
    if (tokens_seen_++ < reasoning_tokens || tokenizer_->IsSpecial(token.id)) continue;
    AppendJson(unsent_logprobs_, ChatLogprobEntry(token, *tokenizer_, /*as_ids=*/false));
  }
}

std::string_view ResponseWriter::StatusAfter(const Update* last) const {
  if (last == nullptr) return "in_progress";
  if (!last->end->ok()) return "failed";
  return truncated_ ? "incomplete" : "completed";
}

std::string ResponseWriter::ResponseObject(const Update* last) const {
  const std::string_view status = StatusAfter(last);
  std::string error = "null";
  if (status == "failed") {
    error = fmt::format(R"({{"code":"{}","message":{}}})", FailureCode(*last->end),
                        Quote(MessageOf(*last->end)));
  }
  return fmt::format(
      R"({{{},"status":"{}","completed_at":{},"error":{},"incomplete_details":{},"output":{},)"
      R"("usage":{},{}}})",
      head_, status, status == "completed" ? std::to_string(std::time(nullptr)) : "null", error,
      status == "incomplete" ? R"({"reason":"max_output_tokens"})" : "null", items_.Json(),
      last != nullptr ? ResponseUsage(last->usage) : "null", style_.echoed_settings);
}

}  // namespace spillway
