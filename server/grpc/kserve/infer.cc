#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/text/tokenizer/tokenizer.h"
#include "engine/text/utf8.h"
#include "kserve/v2/inference.pb.h"
#include "server/grpc/call_metadata.h"
#include "server/grpc/grpc_limits.h"
#include "server/grpc/kserve/request.h"
#include "server/grpc/kserve/service.h"
#include "server/service/errors.h"
#include "server/service/reply/reply.h"
#include "server/service/request_limits.h"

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

// Turns one request's updates into output tensors. Each has an element for every choice, also for
// those that the update does not advance.
class KserveReply {
 public:
  KserveReply(KserveStyle style, int64_t choices, const Tokenizer& tokenizer)
      : style_(std::move(style)), choice_count_(choices), tokenizer_(tokenizer) {}

  void AddOutputs(const Update& update, inference::ModelInferResponse& response);

 private:
  struct ChoiceState {
    ReplyChoice delta;  // what the current update adds
    std::optional<FinishReason> finish;
    double logprob_sum = 0;
  };

  void AppendElement(std::string_view output, const ChoiceState& choice, std::string& raw) const;
  [[nodiscard]] std::string LogprobsJson(const std::vector<ReplyToken>& tokens) const;

  KserveStyle style_;
  int64_t choice_count_;  // unchecked until the first update
  const Tokenizer& tokenizer_;
  std::vector<ChoiceState> choices_;
};

void KserveReply::AddOutputs(const Update& update, inference::ModelInferResponse& response) {
  choices_.resize(choice_count_);
  for (const ReplyChoice& piece : update.choices) {
    ChoiceState& choice = choices_[piece.index];
    AppendPiece(piece, choice.delta);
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
  for (ChoiceState& choice : choices_) choice.delta = {};
}

void KserveReply::AppendElement(std::string_view output, const ChoiceState& choice,
                                std::string& raw) const {
  if (output == "text_output") {
    AppendRawText(style_.prefix + choice.delta.text, raw);
  } else if (output == "finish_reason") {
    AppendRawText(KserveFinishName(choice.finish), raw);
  } else if (output == "cumulative_logprob") {
    AppendRawNumber(static_cast<float>(choice.logprob_sum), raw);
  } else if (output == "logprobs") {
    AppendRawText(style_.with_logprobs ? LogprobsJson(choice.delta.tokens) : "null", raw);
  } else {
    AppendRawNumber(static_cast<uint32_t>(choice.delta.tokens.size()), raw);
  }
}

// Writes an object for each position, keyed by token id, with the chosen token first.
std::string KserveReply::LogprobsJson(const std::vector<ReplyToken>& tokens) const {
  std::string text = "[";
  for (const ReplyToken& token : tokens) {
    nlohmann::ordered_json position;
    const auto describe = [&](int32_t id, float logprob, const nlohmann::ordered_json& rank) {
      std::string decoded;
      AppendLossyUtf8(tokenizer_.TokenBytes(id), decoded);
      nlohmann::ordered_json& entry = position[std::to_string(id)];
      entry["logprob"] = logprob;
      entry["rank"] = rank;
      entry["decoded_token"] = decoded;
    };
    // The chosen token's rank is known only if it is among the alternatives.
    describe(token.id, token.logprob.value_or(0), nullptr);
    int rank = 0;
    for (const TokenLogprob& other : token.top) describe(other.token, other.logprob, ++rank);
    if (text.size() > 1) text += ',';
    text += position.dump();
  }
  return text + ']';
}

// One inference request. The service calls Read, and then OnUpdate, one at a time.
class KserveInference {
 public:
  KserveInference(std::shared_ptr<Exchange> exchange, bool in_stream)
      : exchange_(std::move(exchange)), in_stream_(in_stream) {}

  static void Start(const std::shared_ptr<Exchange>& exchange, bool in_stream) {
    const auto self = std::make_shared<KserveInference>(exchange, in_stream);
    exchange->Generate([self] { return self->Read(); },
                       [self](const Update& update) { self->OnUpdate(update); });
  }

 private:
  absl::StatusOr<inference::ModelInferRequest> Decode() {
    decoded_ = true;
    inference::ModelInferRequest proto;
    SPILLWAY_RETURN_IF_ERROR(exchange_->Decode(proto));
    if (proto.id().size() > kMaxKserveIdBytes) {
      return BadField("id", "is longer than {} bytes; shorten it", kMaxKserveIdBytes);
    }
    head_.set_id(proto.id());
    return proto;
  }

  absl::StatusOr<GenerationRequest> Read() {
    SPILLWAY_ASSIGN_OR_RETURN(const inference::ModelInferRequest proto, Decode());
    SPILLWAY_ASSIGN_OR_RETURN(
        const ServedModel* model,
        FindKserveModel(exchange_->service(), proto.model_name(), proto.model_version()));
    SPILLWAY_ASSIGN_OR_RETURN(KserveRequest request, ReadKserveRequest(proto));
    if (request.generation.stream && !in_stream_) {
      return BadField("stream", "needs several responses; call ModelStreamInfer");
    }
    // Each choice of the reply repeats the prompt, and the reply is copied on its way out.
    const size_t choices = std::clamp<int64_t>(request.generation.n, 1, kMaxChoices);
    SPILLWAY_RETURN_IF_ERROR(exchange_->ticket()->Hold(Ticket::Use::kSequences,
                                                       4 * choices * request.style.prefix.size()));
    head_.set_model_name(model->name);
    head_.set_model_version(kKserveModelVersion);
    reply_.emplace(std::move(request.style), request.generation.n, *model->tokenizer);
    return std::move(request.generation);
  }

  void OnUpdate(const Update& update) {
    if (update.end && !update.end->ok()) {
      Refuse(*update.end);
    } else if (!update.end && update.choices.empty()) {
      exchange_->SkipUpdate();
    } else {
      inference::ModelStreamInferResponse wrapper = NewResponse(update.end.has_value());
      reply_->AddOutputs(update, *wrapper.mutable_infer_response());
      const google::protobuf::Message* response = &wrapper;
      if (!in_stream_) response = &wrapper.infer_response();
      update.end ? exchange_->SendLast(*response) : exchange_->Send(*response);
    }
  }

  void Refuse(const absl::Status& error) {
    exchange_->End(error);
    if (exchange_->errors_end_call()) return;
    // A server that is not ready refuses a request unread, but the client needs its id.
    if (!decoded_) Decode().IgnoreError();
    // tritonclient shows only the message, so Triton puts the id there too.
    const std::string& id = head_.id();
    inference::ModelStreamInferResponse wrapper = NewResponse(/*last=*/true);
    wrapper.set_error_message((id.empty() ? "" : fmt::format("[request id: {}] ", id)) +
                              GrpcErrorMessage(error));
    exchange_->SendLast(wrapper);
  }

  [[nodiscard]] inference::ModelStreamInferResponse NewResponse(bool last) const {
    inference::ModelStreamInferResponse wrapper;
    inference::ModelInferResponse& response = *wrapper.mutable_infer_response();
    response = head_;
    if (in_stream_) (*response.mutable_parameters())["triton_final_response"].set_bool_param(last);
    return wrapper;
  }

  std::shared_ptr<Exchange> exchange_;
  bool in_stream_;
  bool decoded_ = false;
  inference::ModelInferResponse head_;  // what every response repeats
  std::optional<KserveReply> reply_;
};

}  // namespace

absl::StatusOr<const ServedModel*> FindKserveModel(const Service& service, std::string_view name,
                                                   std::string_view version) {
  if (version.empty() || version == kKserveModelVersion) return service.FindModel(name);
  return absl::NotFoundError(fmt::format("the model has no version {}; ask for '{}'",
                                         Printable(version), kKserveModelVersion));
}

void AnswerKserveCall(const std::shared_ptr<Exchange>& exchange) {
  KserveInference::Start(exchange, /*in_stream=*/false);
}

void AnswerInKserveStream(const std::shared_ptr<Exchange>& exchange) {
  KserveInference::Start(exchange, /*in_stream=*/true);
}

}  // namespace spillway
