#pragma once

#include <string>
#include <vector>

#include "base/status.h"
#include "kserve/v2/inference.pb.h"
#include "server/grpc/kserve/kserve_tensors.h"
#include "server/service/request.h"

namespace spillway {

// What a request's responses hold.
struct KserveStyle {
  std::vector<KserveTensor> outputs;
  std::string prefix;          // of each choice's text: the prompt, unless it is excluded
  bool with_logprobs = false;  // whether the settings ask for them; otherwise they read "null"
};

struct KserveRequest {
  GenerationRequest generation;
  KserveStyle style;
};

absl::StatusOr<KserveRequest> ReadKserveRequest(const inference::ModelInferRequest& proto);

}  // namespace spillway
