#include "server/http/read_request.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "server/http/fields.h"
#include "server/http/read_conversation.h"
#include "server/http/read_output_format.h"
#include "server/http/read_tools.h"
#include "server/http/unsupported_fields.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

constexpr int kCompletionMaxTokens = 16;  // OpenAI's default

std::vector<Prompt> ReadPrompts(const Fields& fields) {
  const WireJson* prompt = fields.Find("prompt");
  if (prompt == nullptr) return {};
  const auto read_one = [&](const WireJson& one) -> Prompt {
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
  for (const WireJson& one : *prompt) prompts.push_back(read_one(one));
  return prompts;
}

std::map<int64_t, double> ReadLogitBias(const Fields& fields) {
  std::map<int64_t, double> biases;
  if (!fields.Object("logit_bias")) return biases;
  for (const auto& [key, bias] : fields.Find("logit_bias")->get_ref<const WireJson::object_t&>()) {
    int64_t id = 0;
    const char* end = key.data() + key.size();
    const std::from_chars_result parsed = std::from_chars(key.data(), end, id);
    if (parsed.ec != std::errc() || parsed.ptr != end || !bias.is_number()) {
      fields.Fail("logit_bias", "must map token ids to numbers");
      break;
    }
    biases[id] = bias.get<double>();
  }
  return biases;
}

// Seeds come signed and unsigned, and all 64 bits count.
std::optional<int64_t> ReadSeed(const Fields& fields) {
  const WireJson* seed = fields.Find("seed");
  if (seed == nullptr || !seed->is_number_unsigned()) return fields.Integer("seed");
  return static_cast<int64_t>(seed->get<uint64_t>());
}

SamplingOptions ReadSampling(const Fields& fields) {
  return {.temperature = fields.Number("temperature"),
          .top_p = fields.Number("top_p"),
          .top_k = fields.Integer("top_k"),
          .min_p = fields.Number("min_p"),
          .repetition_penalty = fields.Number("repetition_penalty"),
          .presence_penalty = fields.Number("presence_penalty"),
          .frequency_penalty = fields.Number("frequency_penalty"),
          .seed = ReadSeed(fields),
          .logit_bias = ReadLogitBias(fields)};
}

std::vector<std::string> ReadStopStrings(const Fields& fields) {
  const WireJson* stop = fields.Find("stop");
  std::vector<std::string> strings;
  if (stop == nullptr) return strings;
  // A lone string iterates as a list of one.
  const auto is_string = [](const WireJson& item) { return item.is_string(); };
  if (stop->is_object() || !std::all_of(stop->begin(), stop->end(), is_string)) {
    fields.Fail("stop", "must be a string or an array of strings");
    return strings;
  }
  for (const WireJson& item : *stop) strings.push_back(item.get<std::string>());
  return strings;
}

StoppingOptions ReadStopping(const Fields& fields, bool chat) {
  StoppingOptions stopping{.max_tokens = fields.Integer("max_tokens"),
                           .min_tokens = fields.Integer("min_tokens"),
                           .stop = ReadStopStrings(fields),
                           .stop_token_ids = fields.Tokens("stop_token_ids"),
                           .ignore_eos = fields.Bool("ignore_eos").value_or(false)};
  if (const auto newer = fields.Integer("max_completion_tokens")) {
    if (*newer < 0) fields.Fail("max_completion_tokens", "must be at least 0");
    stopping.max_tokens = newer;
  }
  if (!chat) stopping.fallback_max_tokens = kCompletionMaxTokens;
  return stopping;
}

std::optional<int64_t> ReadChatLogprobs(const Fields& fields) {
  const int64_t top = fields.Integer("top_logprobs").value_or(0);
  if (top < 0 || top > kMaxTopLogprobs) {
    fields.Fail("top_logprobs", fmt::format("must be from 0 to {}", kMaxTopLogprobs));
  }
  if (fields.Bool("logprobs").value_or(false)) return top;
  if (top > 0) fields.Fail("top_logprobs", "needs logprobs; set that to true");
  return std::nullopt;
}

// Clients that share code between the two routes send chat's boolean here too.
std::optional<int64_t> ReadCompletionLogprobs(const Fields& fields) {
  const WireJson* logprobs = fields.Find("logprobs");
  if (logprobs != nullptr && logprobs->is_boolean()) return ReadChatLogprobs(fields);
  return fields.Integer("logprobs");
}

OutputOptions ReadOutput(const Fields& fields, bool chat) {
  const OutputOptions output{
      .logprobs = chat ? ReadChatLogprobs(fields) : ReadCompletionLogprobs(fields),
      .echo = fields.Bool("echo").value_or(false),
      .skip_special_tokens = fields.Bool("skip_special_tokens").value_or(true),
      .include_stop_str_in_output = fields.Bool("include_stop_str_in_output").value_or(false)};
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
  SPILLWAY_ASSIGN_OR_RETURN(const WireJson json, ParseBody(body));
  absl::Status status;
  const Fields fields(json, status);
  RefuseUnsupportedFields(fields);
  if (!chat) RefuseToolFields(fields);
  CompletionCall call;
  call.request = {
      .model = fields.Text("model").value_or(""),
      .prompts = chat ? std::vector<Prompt>{ReadConversation(fields)} : ReadPrompts(fields),
      .add_special_tokens = fields.Bool("add_special_tokens"),
      .n = fields.Integer("n").value_or(1),
      .sampling = ReadSampling(fields),
      .stopping = ReadStopping(fields, chat),
      .output = ReadOutput(fields, chat),
      .format = ReadOutputFormat(fields, fields, "response_format"),
      .stream = fields.Bool("stream").value_or(false)};
  call.style = ReadStyle(fields, call.request, chat);
  SPILLWAY_RETURN_IF_ERROR(status);
  return call;
}

absl::StatusOr<TokenizeRequest> ReadTokenizeRequest(std::string_view body) {
  SPILLWAY_ASSIGN_OR_RETURN(const WireJson json, ParseBody(body));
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
  SPILLWAY_ASSIGN_OR_RETURN(const WireJson json, ParseBody(body));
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
