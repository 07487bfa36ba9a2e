#pragma once

#include "server/service/service.h"
#include "spillway/v1/inference.grpc.pb.h"

namespace spillway {

// spillway.v1.Inference. No method blocks a thread of gRPC's.
class InferenceService final : public v1::Inference::CallbackService {
 public:
  using Context = grpc::CallbackServerContext;
  using Unary = grpc::ServerUnaryReactor;
  using Stream = grpc::ServerWriteReactor<v1::GenerateResponse>;

  explicit InferenceService(spillway::Service& service) : service_(service) {}

  Unary* Generate(Context* context, const v1::GenerateRequest* request,
                  v1::GenerateResponse* response) override;
  Stream* GenerateStream(Context* context, const v1::GenerateRequest* request) override;
  Unary* Chat(Context* context, const v1::ChatRequest* request,
              v1::GenerateResponse* response) override;
  Stream* ChatStream(Context* context, const v1::ChatRequest* request) override;
  Unary* Tokenize(Context* context, const v1::TokenizeRequest* request,
                  v1::TokenizeResponse* response) override;
  Unary* Detokenize(Context* context, const v1::DetokenizeRequest* request,
                    v1::DetokenizeResponse* response) override;
  Unary* GetModel(Context* context, const v1::GetModelRequest* request,
                  v1::Model* response) override;

 private:
  spillway::Service& service_;  // a plain `Service` would be gRPC's base class
};

}  // namespace spillway
