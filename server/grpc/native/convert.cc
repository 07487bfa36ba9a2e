#include "server/grpc/native/convert.h"

#include <optional>

#include "server/service/errors.h"

namespace spillway {
namespace {

template <typename T>
std::optional<T> IfSet(bool is_set, const T& value) {
  return is_set ? std::optional(value) : std::nullopt;
}

TokenIds IdsOf(const google::protobuf::RepeatedField<int32_t>& ids) {
  return {ids.begin(), ids.end()};
}

SamplingOptions SamplingFromProto(const v1::Sampling& proto) {
  return {.temperature = IfSet(proto.has_temperature(), proto.temperature()),
          .top_p = IfSet(proto.has_top_p(), proto.top_p()),
          .top_k = IfSet(proto.has_top_k(), proto.top_k()),
          .min_p = IfSet(proto.has_min_p(), proto.min_p()),
          .repetition_penalty = IfSet(proto.has_repetition_penalty(), proto.repetition_penalty()),
          .presence_penalty = IfSet(proto.has_presence_penalty(), proto.presence_penalty()),
          .frequency_penalty = IfSet(proto.has_frequency_penalty(), proto.frequency_penalty()),
          .seed = IfSet(proto.has_seed(), proto.seed()),
          .logit_bias = {proto.logit_bias().begin(), proto.logit_bias().end()}};
}

StoppingOptions StoppingFromProto(const v1::Stopping& proto) {
  return {.max_tokens = IfSet(proto.has_max_tokens(), proto.max_tokens()),
          .min_tokens = IfSet(proto.has_min_tokens(), proto.min_tokens()),
          .stop = {proto.stop().begin(), proto.stop().end()},
          .stop_token_ids = IdsOf(proto.stop_token_ids()),
          .ignore_eos = proto.ignore_eos()};
}

OutputOptions OutputFromProto(const v1::Output& proto) {
  return {.logprobs = IfSet(proto.has_logprobs(), proto.logprobs()),
          .skip_special_tokens = !proto.has_skip_special_tokens() || proto.skip_special_tokens(),
          .include_stop_str_in_output = proto.include_stop_str_in_output()};
}

AnswerFormat FormatFromProto(const v1::ResponseFormat& proto) {
  using Kind = AnswerFormat::Kind;
  AnswerFormat format{.param = "response_format"};
  if (proto.json_object()) {
    format.kind = Kind::kJsonObject;
  } else if (proto.has_json_schema()) {
    format.kind = Kind::kJsonSchema;
    format.source = proto.json_schema();
  } else if (proto.has_regex()) {
    format.kind = Kind::kRegex;
    format.source = proto.regex();
  } else if (proto.has_choice()) {
    format.kind = Kind::kChoice;
    format.choices = {proto.choice().texts().begin(), proto.choice().texts().end()};
  }
  return format;
}

absl::StatusOr<ToolChoice> ToolChoiceFromProto(const v1::ToolChoice& proto) {
  if (!v1::ToolChoice::Mode_IsValid(proto.mode())) {
    return BadField("tool_choice", "has the unknown mode {}; send auto, none or required",
                    static_cast<int>(proto.mode()));
  }
  ToolChoice choice{.names = {proto.names().begin(), proto.names().end()},
                    .parallel = !proto.has_parallel() || proto.parallel()};
  if (proto.mode() == v1::ToolChoice::MODE_NONE) choice.mode = ToolChoice::Mode::kNone;
  if (proto.mode() == v1::ToolChoice::MODE_REQUIRED) choice.mode = ToolChoice::Mode::kRequired;
  return choice;
}

template <typename Proto>
GenerationRequest SettingsFromProto(const Proto& proto) {
  return {.model = proto.model(),
          .add_special_tokens = IfSet(proto.has_add_special_tokens(), proto.add_special_tokens()),
          .n = proto.has_n() ? proto.n() : 1,
          .sampling = SamplingFromProto(proto.sampling()),
          .stopping = StoppingFromProto(proto.stopping()),
          .output = OutputFromProto(proto.output()),
          .format = FormatFromProto(proto.response_format()),
          .cache_salt = proto.cache_salt()};
}

template <typename Proto>
absl::StatusOr<Conversation> ConversationFromProto(const Proto& proto) {
  const v1::TemplateOptions& options = proto.template_options();
  const bool continues = options.continue_final_message() || options.continue_reasoning();
  Conversation conversation{.template_kwargs = options.kwargs_json(),
                            .add_generation_prompt = options.has_add_generation_prompt()
                                                         ? options.add_generation_prompt()
                                                         : !continues,
                            .continue_final_message = continues,
                            .continues_reasoning = options.continue_reasoning()};
  for (const v1::Message& message : proto.messages()) {
    conversation.messages.push_back({.role = message.role(),
                                     .content = message.content(),
                                     .name = message.name(),
                                     .reasoning_content = message.reasoning_content(),
                                     .tool_call_id = message.tool_call_id()});
    for (const v1::ToolCall& call : message.tool_calls()) {
      conversation.messages.back().tool_calls.push_back(
          {.id = call.id(), .name = call.name(), .arguments = call.arguments_json()});
    }
  }
  for (const v1::Tool& tool : proto.tools()) {
    conversation.tools.push_back({.name = tool.name(),
                                  .description = IfSet(tool.has_description(), tool.description()),
                                  .parameters = tool.parameters_json(),
                                  .strict = IfSet(tool.has_strict(), tool.strict())});
  }
  SPILLWAY_ASSIGN_OR_RETURN(conversation.tool_choice, ToolChoiceFromProto(proto.tool_choice()));
  return conversation;
}

void TokenToProto(int32_t id, std::optional<float> logprob, const Tokenizer& tokenizer,
                  v1::ScoredToken& proto) {
  proto.set_id(id);
  proto.set_piece(std::string(tokenizer.TokenBytes(id)));
  if (logprob) proto.set_logprob(*logprob);
}

v1::FinishReason FinishToProto(FinishReason reason) {
  if (reason == FinishReason::kToolCalls) return v1::FINISH_REASON_TOOL_CALLS;
  return reason == FinishReason::kStop ? v1::FINISH_REASON_STOP : v1::FINISH_REASON_LENGTH;
}

void AppendToolCall(const ReplyToolCall& piece, v1::Choice& choice) {
  auto& calls = *choice.mutable_tool_calls();
  const bool continues_last = !calls.empty() && calls.rbegin()->index() == piece.index;
  v1::ToolCallDelta& call = continues_last ? *calls.rbegin() : *calls.Add();
  call.set_index(piece.index);
  call.mutable_id()->append(piece.id);
  call.mutable_name()->append(piece.name);
  call.mutable_arguments_json()->append(piece.arguments);
}

void PieceToProto(const ReplyChoice& piece, const Tokenizer* tokenizer, v1::Choice& proto) {
  proto.set_index(piece.index);
  proto.mutable_text()->append(piece.text);
  proto.mutable_reasoning_content()->append(piece.reasoning);
  for (const ReplyToolCall& call : piece.tool_calls) AppendToolCall(call, proto);
  for (const ReplyToken& token : piece.tokens) {
    proto.add_token_ids(token.id);
    if (tokenizer == nullptr) continue;
    v1::TokenLogprobs& scores = *proto.add_logprobs();
    scores.set_text_offset(token.text_offset);
    TokenToProto(token.id, token.logprob, *tokenizer, *scores.mutable_token());
    for (const TokenLogprob& other : token.top) {
      TokenToProto(other.token, other.logprob, *tokenizer, *scores.add_top());
    }
  }
  if (piece.finish) proto.set_finish_reason(FinishToProto(*piece.finish));
}

}  // namespace

absl::StatusOr<GenerationRequest> FromProto(const v1::GenerateRequest& proto) {
  GenerationRequest request = SettingsFromProto(proto);
  request.output.echo = proto.echo();
  request.suffix = proto.suffix();
  if (proto.has_prompt()) request.prompts.emplace_back(proto.prompt());
  if (proto.has_prompt_tokens()) request.prompts.emplace_back(IdsOf(proto.prompt_tokens().ids()));
  for (const v1::PromptBatch::Prompt& prompt : proto.batch().prompts()) {
    request.prompts.push_back(prompt.has_tokens() ? Prompt(IdsOf(prompt.tokens().ids()))
                                                  : Prompt(prompt.text()));
  }
  return request;
}

absl::StatusOr<GenerationRequest> FromProto(const v1::ChatRequest& proto) {
  GenerationRequest request = SettingsFromProto(proto);
  request.reasoning_budget = IfSet(proto.has_reasoning_budget(), proto.reasoning_budget());
  SPILLWAY_ASSIGN_OR_RETURN(request.prompts.emplace_back(), ConversationFromProto(proto));
  return request;
}

absl::StatusOr<TokenizeRequest> FromProto(const v1::TokenizeRequest& proto) {
  if (proto.has_prompt() != proto.messages().empty()) {
    return BadField("prompt", "or messages is needed; send exactly one of them");
  }
  TokenizeRequest request{
      .model = proto.model(),
      .prompt = proto.prompt(),
      .suffix = proto.suffix(),
      .add_special_tokens = IfSet(proto.has_add_special_tokens(), proto.add_special_tokens())};
  if (!proto.has_prompt()) {
    SPILLWAY_ASSIGN_OR_RETURN(request.prompt, ConversationFromProto(proto));
  }
  return request;
}

DetokenizeRequest FromProto(const v1::DetokenizeRequest& proto) {
  return {.model = proto.model(),
          .tokens = IdsOf(proto.token_ids()),
          .skip_special_tokens = proto.skip_special_tokens()};
}

v1::Model ToProto(const ServedModel& model) {
  v1::Model proto;
  proto.set_name(model.name);
  proto.set_max_context(model.max_context);
  proto.set_vocab_size(model.vocab_size);
  proto.set_has_chat_template(model.chat_template.ok());
  for (const int32_t id : model.defaults.eos_token_ids) proto.add_eos_token_ids(id);
  proto.set_created(model.created);
  return proto;
}

void ToProto(const Update& update, const Tokenizer* logprobs_tokenizer,
             v1::GenerateResponse& response) {
  v1::Choice* choice = nullptr;
  for (const ReplyChoice& piece : update.choices) {
    if (choice == nullptr || choice->index() != piece.index) choice = response.add_choices();
    PieceToProto(piece, logprobs_tokenizer, *choice);
  }
  v1::Usage& usage = *response.mutable_usage();
  usage.set_prompt_tokens(update.usage.prompt_tokens);
  usage.set_completion_tokens(update.usage.completion_tokens);
  usage.set_cached_tokens(update.usage.cached_tokens);
  usage.set_reasoning_tokens(update.usage.reasoning_tokens);
}

}  // namespace spillway
