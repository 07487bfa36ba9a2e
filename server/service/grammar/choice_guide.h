#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/text/grammar/grammar_cursor.h"
#include "server/batcher/token_guide.h"
#include "server/service/grammar/mask_lane.h"
#include "server/service/request.h"

namespace spillway {

// What the guides of one request share.
struct GuideSettings {
  std::shared_ptr<Ticket> ticket;
  std::shared_ptr<MaskLane> lane;
  TokenIds stop_tokens;  // allowed only where the grammar may end
  std::string param;     // for errors to name
  // Hears that a choice has reached its grammar's end, or an error. It runs on any thread.
  std::function<void(absl::Status)> report;
};

// Keeps one choice within its grammar, by answering each token with the mask for the next.
class ChoiceGuide : public std::enable_shared_from_this<ChoiceGuide> {
 public:
  explicit ChoiceGuide(std::shared_ptr<const GuideSettings> settings);

  // Call it once, for the batcher. The result does not keep this alive.
  std::shared_ptr<TokenGuide> MakeTokenGuide();
  // Gives the first mask.
  void Start(std::shared_ptr<const Grammar> grammar);
  // Whether nothing may follow this many tokens. No mask comes then, so the choice needs no end
  // token, and its owner ends it.
  [[nodiscard]] bool EndsAfter(int tokens) const { return tokens == final_length_; }
  // Takes the last token that max_tokens allowed, which the batcher does not pass on. A report
  // follows, by when EndsAfter is settled.
  void JudgeLast(int32_t token);
  [[nodiscard]] bool judged_last() const { return judged_last_; }

 private:
  absl::Status Advance(int32_t token);
  absl::Status AdvanceUnmetered(int32_t token);
  absl::Status Offer(NextTokens next);

  const std::shared_ptr<const GuideSettings> settings_;
  std::shared_ptr<TokenGuide> token_guide_;
  // A token comes only after the last mask, so no two threads touch these at once.
  std::optional<GrammarCursor> cursor_;
  int length_ = 0;
  std::atomic<int> final_length_ = -1;
  std::atomic<bool> judged_last_ = false;
};

}  // namespace spillway
