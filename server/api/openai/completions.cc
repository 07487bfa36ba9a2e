#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/fields.h"
#include "server/api/openai/completion_writer.h"
#include "server/api/openai/openai.h"
#include "server/api/openai/read_conversation.h"
#include "server/api/openai/read_tools.h"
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
    if (!one.is_array()) fields.Reject("prompt", "must be text, token ids, or an array of either");
    return fields.TokensIn(one, "prompt");
  };
  if (!prompt->is_array() || prompt->empty() || prompt->front().is_number()) {
    return {read_one(*prompt)};
  }
  std::vector<Prompt> prompts;
  if (prompt->size() > kMaxChoices) {
    fields.Reject("prompt",
                  fmt::format("has {} entries; send at most {}", prompt->size(), kMaxChoices));
    return prompts;
  }
  for (const OrderedJson& one : *prompt) prompts.push_back(read_one(one));
  return prompts;
}

std::optional<int64_t> ReadChatLogprobs(const Fields& fields) {
  const int64_t top = ReadTopLogprobs(fields);
  if (fields.Bool("logprobs").value_or(false)) return top;
  if (top > 0) fields.Reject("top_logprobs", "needs logprobs; set that to true");
  return std::nullopt;
}

// Clients that share code between the two routes send chat's boolean here too.
std::optional<int64_t> ReadCompletionLogprobs(const Fields& fields) {
  return fields.IsBool("logprobs") ? ReadChatLogprobs(fields) : fields.Integer("logprobs");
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

ParsedRequest ReadCompletion(const Fields& fields, const ServedModel& model, bool chat) {
  RefuseUnsupportedFields(fields);
  if (!chat) RefuseChatFields(fields);
  GenerationRequest request = ReadSettings(fields, chat ? std::nullopt : kCompletionMaxTokens);
  request.add_special_tokens = fields.Bool("add_special_tokens");
  request.output.logprobs = chat ? ReadChatLogprobs(fields) : ReadCompletionLogprobs(fields);
  request.output.echo = fields.Bool("echo").value_or(false);
  if (chat) {
    if (request.output.echo)
      fields.Reject("echo", "is not supported in chats; use /v1/completions");
    request.prompts.emplace_back(ReadConversation(fields));
  } else {
    request.prompts = ReadPrompts(fields);
  }
  auto writer = std::make_unique<CompletionWriter>(model, ReadStyle(fields, request, chat));
  return {std::move(request), std::move(writer)};
}

template <bool kChat>
absl::StatusOr<ParsedRequest> ReadCompletionBody(std::string_view body, const ServedModel& model) {
  return ReadBody(body, [&](const Fields& fields) { return ReadCompletion(fields, model, kChat); });
}

}  // namespace

const Dialect kCompletionsDialect = {ReadCompletionBody<false>, OpenAiErrorBody};
const Dialect kChatDialect = {ReadCompletionBody<true>, OpenAiErrorBody};

}  // namespace spillway
