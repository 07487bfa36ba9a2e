#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/text/detokenizer.h"
#include "server/batcher/outbox.h"
#include "server/service/reply.h"
#include "server/service/request.h"
#include "server/service/stop_matcher.h"

namespace spillway {

// Turns one sequence's tokens into the pieces of a choice: echo, text, stop strings and the finish.
// One thread at a time may use it. The tokenizer must outlive it.
class ChoiceWriter {
 public:
  // `prompt_ids` belong to the prompt that choice `index` of the request continues.
  ChoiceWriter(const Tokenizer& tokenizer, const GenerationRequest& request, int index,
               const TokenIds& prompt_ids);

  // Appends a piece for each token until the choice is finished. An ending must not be an error.
  void Write(Delivery delivery, std::vector<ReplyChoice>& pieces);

  [[nodiscard]] bool finished() const { return finished_; }
  [[nodiscard]] int generated_tokens() const { return generated_tokens_; }

 private:
  struct Echo {
    TokenIds ids;
    std::optional<std::string> text;  // as the client sent it, if it sent text
    std::vector<OutputToken> scores;
  };

  ReplyChoice EchoPrompt(Echo echo);
  ReplyChoice WriteToken(OutputToken token, bool is_stop_token);
  void Finish(FinishReason reason, ReplyChoice& piece);
  [[nodiscard]] bool MayStop() const { return generated_tokens_ > min_tokens_; }

  const Tokenizer* tokenizer_;
  int index_;
  OutputOptions output_;
  int64_t min_tokens_;
  std::optional<Echo> echo_;  // until it is written
  Detokenizer detokenizer_;
  StopMatcher stop_matcher_;
  int64_t text_offset_ = 0;
  int generated_tokens_ = 0;
  bool finished_ = false;
};

}  // namespace spillway
