#include "server/grpc/native/service.h"

#include <ctime>
#include <utility>

#include "server/grpc/native/convert.h"
#include "server/service/random_ids.h"

namespace spillway {
namespace {

// What a generation's reader leaves for its listener.
struct ReplyStyle {
  v1::GenerateResponse head;  // what every response repeats
  const Tokenizer* logprobs_tokenizer = nullptr;
  bool keep_alive = false;
};

template <typename Proto>
absl::StatusOr<GenerationRequest> ReadGeneration(Exchange& exchange, bool stream,
                                                 ReplyStyle& style) {
  Proto proto;
  SPILLWAY_RETURN_IF_ERROR(exchange.Decode(proto));
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, exchange.service().FindModel());
  SPILLWAY_ASSIGN_OR_RETURN(GenerationRequest request, FromProto(proto));
  request.stream = stream;
  style.head.set_id(NewReplyId());
  style.head.set_model(model->name);
  style.head.set_created(std::time(nullptr));
  if (request.output.logprobs) style.logprobs_tokenizer = model->tokenizer.get();
  style.keep_alive = proto.output().keep_alive();
  return request;
}

void RelayUpdate(const Update& update, const ReplyStyle& style, Exchange& exchange) {
  if (update.end && !update.end->ok()) {
    exchange.End(*update.end);
  } else if (!update.end && update.choices.empty() && !style.keep_alive) {
    exchange.SkipUpdate();
  } else {
    v1::GenerateResponse response = style.head;
    ToProto(update, style.logprobs_tokenizer, response);
    update.end ? exchange.SendLast(response) : exchange.Send(response);
  }
}

template <typename Proto>
GrpcMethod GenerationMethod(const char* path, bool stream) {
  return {path, GrpcMethod::Kind::kOneRequest, [stream](const std::shared_ptr<Exchange>& exchange) {
            const auto style = std::make_shared<ReplyStyle>();
            exchange->Generate(
                [=] { return ReadGeneration<Proto>(*exchange, stream, *style); },
                [=](const Update& update) { RelayUpdate(update, *style, *exchange); });
          }};
}

}  // namespace

std::vector<GrpcMethod> NativeMethods(const Service& service) {
  const auto tokenize = [&](const v1::TokenizeRequest& request, Ticket& ticket,
                            v1::TokenizeResponse& response) {
    SPILLWAY_ASSIGN_OR_RETURN(const TokenizeRequest asked, FromProto(request));
    SPILLWAY_ASSIGN_OR_RETURN(const TokenIds ids, service.Tokenize(asked, ticket));
    SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, service.FindModel());
    response.mutable_token_ids()->Add(ids.begin(), ids.end());
    response.set_max_context(model->max_context);
    return absl::OkStatus();
  };
  const auto detokenize = [&](const v1::DetokenizeRequest& request, Ticket& ticket,
                              v1::DetokenizeResponse& response) {
    SPILLWAY_ASSIGN_OR_RETURN(*response.mutable_text(),
                              service.Detokenize(FromProto(request), ticket));
    return absl::OkStatus();
  };
  const auto get_model = [&](const v1::GetModelRequest& request, v1::Model& response) {
    SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, service.FindModel(request.model()));
    response = ToProto(*model);
    return absl::OkStatus();
  };
  return {
      GenerationMethod<v1::GenerateRequest>("/spillway.v1.Inference/Generate", false),
      GenerationMethod<v1::GenerateRequest>("/spillway.v1.Inference/GenerateStream", true),
      GenerationMethod<v1::ChatRequest>("/spillway.v1.Inference/Chat", false),
      GenerationMethod<v1::ChatRequest>("/spillway.v1.Inference/ChatStream", true),
      MeteredMethod<v1::TokenizeRequest, v1::TokenizeResponse>("/spillway.v1.Inference/Tokenize",
                                                               tokenize),
      MeteredMethod<v1::DetokenizeRequest, v1::DetokenizeResponse>(
          "/spillway.v1.Inference/Detokenize", detokenize),
      OffloadedMethod<v1::GetModelRequest, v1::Model>("/spillway.v1.Inference/GetModel", get_model),
  };
}

}  // namespace spillway
