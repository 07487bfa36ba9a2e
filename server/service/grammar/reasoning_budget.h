#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/reply/reasoning_splitter.h"
#include "server/batcher/token_constraint.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

// The tokens with which a model's reasoning can be closed at any point.
struct ReasoningCloser {
  // Returns null if the model does not reason, or if its tokens cannot spell the closing marker.
  static std::shared_ptr<const ReasoningCloser> For(const ServedModel& model);

  [[nodiscard]] bool Uses(int32_t token) const;

  std::shared_ptr<const Tokenizer> tokenizer;
  int vocab_size = 0;
  ReasoningSyntax syntax;
  std::optional<int32_t> line_break;  // set if the model writes one before the marker
  // Entry i is the token that follows the marker's first i bytes. A marker that is a token of its
  // own has just one entry.
  TokenIds marker_tokens;
  TokenIds continuation_tokens;  // those that start inside a character
};

// Follows one choice, and closes its reasoning once it has `budget` tokens. Each call takes
// constant time, and one thread at a time may make them.
class ReasoningBudget {
 public:
  ReasoningBudget(std::shared_ptr<const ReasoningCloser> closer, ReasoningPhase phase, int budget);

  void Accept(int32_t token);
  // Returns the tokens of which one must come next, or none if the model is free to choose.
  [[nodiscard]] TokenIds ForcedTokens() const;

  // Makes the constraint for a choice that has no grammar. It needs no worker, and only the few
  // draws that close the reasoning have a mask.
  [[nodiscard]] std::shared_ptr<TokenConstraint> MakeTokenConstraint() const;

 private:
  [[nodiscard]] TokenIds TokensToFinish(std::string_view character) const;
  void PublishMask(TokenConstraint& constraint) const;

  std::shared_ptr<const ReasoningCloser> closer_;
  ReasoningSplitter splitter_;  // the reply's own parser, so that the two cannot disagree
  int budget_;
  int length_ = 0;
  bool inside_;
  bool answering_ = false;
  std::string tail_;  // the reply's last bytes
};

}  // namespace spillway
