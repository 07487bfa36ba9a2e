#include "server/grpc/native/inference_reply.h"

#include <optional>

namespace spillway {
namespace {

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
  const bool goes_on = !calls.empty() && calls.rbegin()->index() == piece.index;
  v1::ToolCallDelta& call = goes_on ? *calls.rbegin() : *calls.Add();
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
