#pragma once

#include <stop_token>
#include <vector>

#include "server/batcher/batcher.h"
#include "server/service/generation/open_request.h"
#include "server/service/grammar/reply_grammars.h"

namespace spillway {

struct PreparedRequest {
  std::vector<Submission> submissions;  // for the batcher, once the grammars have started
  ReplyGrammars grammars;
  std::stop_token ended;  // set only if there are grammars
};

// Validates and tokenizes a request, holds memory for it, and adds its choices to `open`. It runs
// on an intake thread, before OpenRequest::Begin.
absl::StatusOr<PreparedRequest> PrepareRequest(const GenerationRequest& request,
                                               const ServedModel& model, const EngineLimits& limits,
                                               Metrics& metrics, OpenRequest& open);

}  // namespace spillway
