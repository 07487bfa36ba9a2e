#include "server/api/openai/read_request.h"

#include <nlohmann/json.hpp>

#include "server/api/fields.h"
#include "server/api/openai/read_conversation.h"
#include "server/api/openai/read_tools.h"
#include "server/api/read_output_format.h"
#include "server/api/read_settings.h"
#include "server/api/unsupported_fields.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

constexpr std::optional<int64_t> kCompletionMaxTokens = 16;  // OpenAI's default

std::vector<Prompt> ReadPrompts(const Fields& fields) {
  const OrderedJson* prompt = fields.Find("prompt");
  if (prompt == nullptr) return {};
  const auto read_one = [&](const OrderedJson& one) -> Prompt {
    if (one.is_string()) return one.get<std::string>();
    if (!one.is_array()) fields.Fail("prompt", "must be text, token ids, or an array of either");
    return fields.TokensIn(one, "prompt");
  };
  if (!prompt->is_array() || prompt->empty() || prompt->front().is_number()) {
    return {read_one(*prompt)};
  }
  std::vector<Prompt> prompts;
  if (prompt->size() > kMaxChoices) {
    fields.Fail("prompt",
                fmt::format("has {} entries; send at most {}", prompt->size(), kMaxChoices));
    return prompts;
  }
  for (const OrderedJson& one : *prompt) prompts.push_back(read_one(one));
  return prompts;
}

std::optional<int64_t> ReadChatLogprobs(const Fields& fields) {
  const int64_t top = ReadTopLogprobs(fields);
  if (fields.Bool("logprobs").value_or(false)) return top;
  if (top > 0) fields.Fail("top_logprobs", "needs logprobs; set that to true");
  return std::nullopt;
}

// Clients that share code between the two routes send chat's boolean here too.
std::optional<int64_t> ReadCompletionLogprobs(const Fields& fields) {
  const OrderedJson* logprobs = fields.Find("logprobs");
  if (logprobs != nullptr && logprobs->is_boolean()) return ReadChatLogprobs(fields);
  return fields.Integer("logprobs");
}

OutputOptions ReadOutput(const Fields& fields, bool chat) {
  const OutputOptions output{
      .logprobs = chat ? ReadChatLogprobs(fields) : ReadCompletionLogprobs(fields),
      .echo = fields.Bool("echo").value_or(false),
      .skip_special_tokens = fields.Bool("skip_special_tokens").value_or(true),
      .include_stop_str_in_output = ReadKeepsStop(fields)};
  if (chat && output.echo) fields.Fail("echo", "is not supported in chats; use /v1/completions");
  return output;
}

CompletionStyle ReadStyle(const Fields& fields, const GenerationRequest& request, bool chat) {
  CompletionStyle style{.chat = chat,
                        .stream = request.stream,
                        .logprobs = request.output.logprobs.has_value(),
                        .tokens_as_ids = fields.Bool("return_tokens_as_token_ids").value_or(false),
                        .legacy_functions = UsesLegacyFunctions(fields)};
  if (const std::optional<Fields> options = fields.Object("stream_options")) {
    style.include_usage = options->Bool("include_usage").value_or(false);
    style.continuous_usage = options->Bool("continuous_usage_stats").value_or(false);
  }
  return style;
}

}  // namespace

absl::StatusOr<CompletionCall> ReadCompletionCall(std::string_view body, bool chat) {
  SPILLWAY_ASSIGN_OR_RETURN(const OrderedJson json, ParseBody(body));
  absl::Status status;
  const Fields fields(json, status);
  RefuseUnsupportedFields(fields);
  if (!chat) RefuseToolFields(fields);
  CompletionCall call;
  call.request = {.model = fields.Text("model").value_or(""),
                  .add_special_tokens = fields.Bool("add_special_tokens"),
                  .n = ReadChoiceCount(fields),
                  .sampling = ReadSampling(fields),
                  .stopping = ReadStopping(fields, chat ? std::nullopt : kCompletionMaxTokens),
                  .output = ReadOutput(fields, chat),
                  .format = ReadOutputFormat(fields),
                  .cache_salt = fields.Text("cache_salt").value_or(""),
                  .stream = fields.Bool("stream").value_or(false)};
  if (chat) {
    call.request.prompts.emplace_back(ReadConversation(fields));
  } else {
    call.request.prompts = ReadPrompts(fields);
  }
  call.style = ReadStyle(fields, call.request, chat);
  SPILLWAY_RETURN_IF_ERROR(status);
  return call;
}

absl::StatusOr<TokenizeRequest> ReadTokenizeRequest(std::string_view body) {
  SPILLWAY_ASSIGN_OR_RETURN(const OrderedJson json, ParseBody(body));
  absl::Status status;
  const Fields fields(json, status);
  RefuseUnsupportedFields(fields);
  TokenizeRequest request{.model = fields.Text("model").value_or(""),
                          .add_special_tokens = fields.Bool("add_special_tokens")};
  const bool chat = fields.Find("messages") != nullptr;
  if (chat == (fields.Find("prompt") != nullptr)) {
    fields.Fail("prompt", "or messages is needed; send exactly one of them");
  } else if (chat) {
    request.prompt = ReadConversation(fields);
  } else {
    RefuseToolFields(fields);
    request.prompt = fields.Text("prompt").value_or("");
  }
  SPILLWAY_RETURN_IF_ERROR(status);
  return request;
}

absl::StatusOr<DetokenizeRequest> ReadDetokenizeRequest(std::string_view body) {
  SPILLWAY_ASSIGN_OR_RETURN(const OrderedJson json, ParseBody(body));
  absl::Status status;
  const Fields fields(json, status);
  if (fields.Find("tokens") == nullptr) fields.Fail("tokens", "is missing; send an array of ids");
  DetokenizeRequest request{
      .model = fields.Text("model").value_or(""),
      .tokens = fields.Tokens("tokens"),
      .skip_special_tokens = fields.Bool("skip_special_tokens").value_or(false)};
  SPILLWAY_RETURN_IF_ERROR(status);
  return request;
}

}  // namespace spillway
