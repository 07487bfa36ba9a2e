#include "server/grpc/inference_service.h"

#include "server/grpc/generation_calls.h"
#include "server/grpc/translate.h"

namespace spillway {

InferenceService::Unary* InferenceService::Generate(Context* context,
                                                    const v1::GenerateRequest* request,
                                                    v1::GenerateResponse* response) {
  return StartUnaryCall(
      service_, *context, "Generate", [request] { return FromProto(*request); }, *response);
}

InferenceService::Stream* InferenceService::GenerateStream(Context* context,
                                                           const v1::GenerateRequest* request) {
  return StartStreamCall(service_, *context, "GenerateStream",
                         [request] { return FromProto(*request); });
}

InferenceService::Unary* InferenceService::Chat(Context* context, const v1::ChatRequest* request,
                                                v1::GenerateResponse* response) {
  return StartUnaryCall(
      service_, *context, "Chat", [request] { return FromProto(*request); }, *response);
}

InferenceService::Stream* InferenceService::ChatStream(Context* context,
                                                       const v1::ChatRequest* request) {
  return StartStreamCall(service_, *context, "ChatStream",
                         [request] { return FromProto(*request); });
}

InferenceService::Unary* InferenceService::Tokenize(Context* context,
                                                    const v1::TokenizeRequest* request,
                                                    v1::TokenizeResponse* response) {
  return StartOffloadedCall(service_, *context, "Tokenize", [this, request, response] {
    SPILLWAY_ASSIGN_OR_RETURN(const TokenizeRequest asked, FromProto(*request));
    SPILLWAY_ASSIGN_OR_RETURN(const TokenIds ids, service_.Tokenize(asked));
    response->mutable_token_ids()->Add(ids.begin(), ids.end());
    return absl::OkStatus();
  });
}

InferenceService::Unary* InferenceService::Detokenize(Context* context,
                                                      const v1::DetokenizeRequest* request,
                                                      v1::DetokenizeResponse* response) {
  return StartOffloadedCall(service_, *context, "Detokenize", [this, request, response] {
    SPILLWAY_ASSIGN_OR_RETURN(*response->mutable_text(), service_.Detokenize(FromProto(*request)));
    return absl::OkStatus();
  });
}

InferenceService::Unary* InferenceService::GetModel(Context* context,
                                                    const v1::GetModelRequest* request,
                                                    v1::Model* response) {
  return StartOffloadedCall(service_, *context, "GetModel", [this, request, response] {
    SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, service_.FindModel(request->model()));
    *response = ToProto(*model);
    return absl::OkStatus();
  });
}

}  // namespace spillway
