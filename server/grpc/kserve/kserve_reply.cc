#include "server/grpc/kserve/kserve_reply.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "engine/text/utf8.h"

namespace spillway {
namespace {

template <typename Number>
void AppendRawNumber(Number number, std::string& raw) {
  raw.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void AppendRawText(std::string_view text, std::string& raw) {
  AppendRawNumber(static_cast<uint32_t>(text.size()), raw);
  raw += text;
}

const char* KserveFinishName(std::optional<FinishReason> finish) {
  if (!finish) return "None";  // as Python prints it
  return finish == FinishReason::kLength ? "length" : "stop";
}

}  // namespace

KserveReply::KserveReply(KserveStyle style, int64_t choices, const Tokenizer& tokenizer)
    : style_(std::move(style)), choice_count_(choices), tokenizer_(tokenizer) {}

void KserveReply::AddOutputs(const Update& update, inference::ModelInferResponse& response) {
  choices_.resize(choice_count_);
  for (const ReplyChoice& piece : update.choices) {
    ChoiceState& choice = choices_[piece.index];
    AppendPiece(piece, choice.news);
    if (piece.finish) choice.finish = piece.finish;
    for (const ReplyToken& token : piece.tokens) choice.logprob_sum += token.logprob.value_or(0);
  }
  for (const KserveTensor& output : style_.outputs) {
    auto& tensor = *response.add_outputs();
    tensor.set_name(std::string(output.name));
    tensor.set_datatype(std::string(output.datatype));
    std::string& raw = *response.add_raw_output_contents();
    if (output.name == "num_input_tokens") {
      // Triton's backend declares the shape [1], but sends a scalar.
      AppendRawNumber(static_cast<uint32_t>(update.usage.prompt_tokens), raw);
      continue;
    }
    tensor.add_shape(choice_count_);
    for (const ChoiceState& choice : choices_) AppendElement(output.name, choice, raw);
  }
  for (ChoiceState& choice : choices_) choice.news = {};
}

void KserveReply::AppendElement(std::string_view output, const ChoiceState& choice,
                                std::string& raw) const {
  if (output == "text_output") {
    AppendRawText(style_.prefix + choice.news.text, raw);
  } else if (output == "finish_reason") {
    AppendRawText(KserveFinishName(choice.finish), raw);
  } else if (output == "cumulative_logprob") {
    AppendRawNumber(static_cast<float>(choice.logprob_sum), raw);
  } else if (output == "logprobs") {
    AppendRawText(style_.with_logprobs ? LogprobsJson(choice.news.tokens) : "null", raw);
  } else {
    AppendRawNumber(static_cast<uint32_t>(choice.news.tokens.size()), raw);
  }
}

// An object for each position, from token id to its facts, with the chosen token first.
std::string KserveReply::LogprobsJson(const std::vector<ReplyToken>& tokens) const {
  std::string text = "[";
  for (const ReplyToken& token : tokens) {
    nlohmann::ordered_json position;
    const auto describe = [&](int32_t id, float logprob, const nlohmann::ordered_json& rank) {
      std::string decoded;
      AppendLossyUtf8(tokenizer_.TokenBytes(id), decoded);
      nlohmann::ordered_json& facts = position[std::to_string(id)];
      facts["logprob"] = logprob;
      facts["rank"] = rank;
      facts["decoded_token"] = decoded;
    };
    describe(token.id, token.logprob.value_or(0),
             nullptr);  // its rank is known only if it is on top
    int rank = 0;
    for (const TokenLogprob& other : token.top) describe(other.token, other.logprob, ++rank);
    if (text.size() > 1) text += ',';
    text += position.dump();
  }
  return text + ']';
}

}  // namespace spillway
