#pragma once

#include "server/service/reply/reply.h"
#include "server/service/served_model.h"
#include "spillway/v1/inference.pb.h"

// From the service's replies to those of spillway.v1.

namespace spillway {

v1::Model ToProto(const ServedModel& model);
// Adds the choices and the usage, joining the pieces of each choice. Log-probabilities are written
// only if there is a `logprobs_tokenizer` to spell their tokens.
void ToProto(const Update& update, const Tokenizer* logprobs_tokenizer,
             v1::GenerateResponse& response);

}  // namespace spillway
