#pragma once

#include <optional>
#include <vector>

#include "engine/text/tokenizer/tokenizer.h"
#include "kserve/v2/inference.pb.h"
#include "server/grpc/kserve/kserve_request.h"
#include "server/service/reply/reply.h"

namespace spillway {

// Turns one request's updates into output tensors. Each has an element for every choice, also for
// those that the update does not advance.
class KserveReply {
 public:
  KserveReply(KserveStyle style, int64_t choices, const Tokenizer& tokenizer);

  void AddOutputs(const Update& update, inference::ModelInferResponse& response);

 private:
  struct ChoiceState {
    ReplyChoice news;  // what the update at hand adds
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

}  // namespace spillway
