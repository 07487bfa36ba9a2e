#pragma once

#include "base/status.h"
#include "server/service/reply/reply.h"
#include "server/service/request.h"
#include "server/service/served_model.h"
#include "spillway/v1/inference.pb.h"

// Converts between the messages of spillway.v1 and the service's requests and updates.

namespace spillway {

absl::StatusOr<GenerationRequest> FromProto(const v1::GenerateRequest& proto);
absl::StatusOr<GenerationRequest> FromProto(const v1::ChatRequest& proto);
absl::StatusOr<TokenizeRequest> FromProto(const v1::TokenizeRequest& proto);
DetokenizeRequest FromProto(const v1::DetokenizeRequest& proto);

v1::Model ToProto(const ServedModel& model);
// Adds the choices and the usage, joining the pieces of each choice. Log-probabilities are written
// only if there is a `logprobs_tokenizer` to spell their tokens.
void ToProto(const Update& update, const Tokenizer* logprobs_tokenizer,
             v1::GenerateResponse& response);

}  // namespace spillway
