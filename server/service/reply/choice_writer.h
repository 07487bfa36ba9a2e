#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/reply/reply_parser.h"
#include "engine/text/tokenizer/detokenizer.h"
#include "server/batcher/outbox.h"
#include "server/service/reply/reply.h"
#include "server/service/reply/stop_matcher.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

// How the replies to one prompt are parsed. All of its choices share the rules.
struct ReplyRules {
  ReplyForm form;
  TokenIds marker_tokens;  // decoded even if special tokens are skipped
  bool parallel_calls = true;
  bool starts_text = false;  // the reply is a text of its own, with no leading space to keep
  // The client's text ends with this, but the prompt does not. The model is likely to write it
  // again, and it is then left out of the reply.
  std::string trimmed_space;
};

// The prompt must have been validated and encoded as `ids`. Returns null if replies need no
// parsing.
std::shared_ptr<const ReplyRules> MakeReplyRules(const Prompt& prompt, const TokenIds& ids,
                                                 const AnswerFormat& format,
                                                 const ServedModel& model);

// Turns one sequence's tokens into the pieces of a choice: echo, reasoning, text, calls, stop
// strings and the finish. One thread at a time may use it. The tokenizer must outlive it.
class ChoiceWriter {
 public:
  // `prompt_ids` belong to the prompt that choice `index` of the request continues. Without
  // `rules`, all that is generated is text.
  ChoiceWriter(const Tokenizer& tokenizer, const GenerationRequest& request, int index,
               const TokenIds& prompt_ids, std::shared_ptr<const ReplyRules> rules = nullptr);

  // Appends a piece for each token until the choice is finished. An ending must not be an error.
  void Write(Delivery delivery, std::vector<ReplyChoice>& pieces);

  [[nodiscard]] bool finished() const { return finished_; }
  [[nodiscard]] int generated_tokens() const { return generated_tokens_; }
  [[nodiscard]] int reasoning_tokens() const { return reasoning_tokens_; }

 private:
  struct Echo {
    TokenIds ids;
    std::optional<std::string> text;  // as the client sent it, if it sent text
    std::vector<OutputToken> scores;
  };

  ReplyChoice EchoPrompt(Echo echo);
  ReplyChoice WriteToken(OutputToken token, bool is_stop_token);
  void DropRepeatedSpace(std::string& text);
  [[nodiscard]] bool InContent() const;
  void WriteText(const std::string& text, ReplyChoice& piece);
  void WriteParts(ReplyParts parts, ReplyChoice& piece);
  void Finish(FinishReason reason, ReplyChoice& piece);
  [[nodiscard]] bool MayStop() const { return !writes_json_ && generated_tokens_ > min_tokens_; }
  [[nodiscard]] bool Stopped() const {
    return stop_matcher_.stopped() || has_all_calls_ || stopped_after_reasoning_;
  }

  const Tokenizer* tokenizer_;
  int index_;
  OutputOptions output_;
  bool writes_json_;  // which a stop string could only leave broken
  int64_t min_tokens_;
  std::optional<Echo> echo_;  // until it is written
  Detokenizer detokenizer_;
  std::shared_ptr<const ReplyRules> rules_;
  std::optional<ReplyParser> parser_;  // if there are rules
  // Matches the stop strings that contain a special token. It runs before the parser, which never
  // sees such tokens.
  StopMatcher special_stop_matcher_;
  StopMatcher stop_matcher_;        // sees neither reasoning nor calls
  std::string_view space_to_drop_;  // the end of the rules' `trimmed_space`
  int64_t text_offset_ = 0;
  int generated_tokens_ = 0;
  int reasoning_tokens_ = 0;
  int sent_reasoning_tokens_ = 0;  // those that the parser has not held back
  int calls_ = 0;
  int whole_calls_ = 0;
  bool has_all_calls_ = false;        // no further call is allowed
  std::string stop_after_reasoning_;  // a stop string that equals the reasoning's closing marker
  bool stopped_after_reasoning_ = false;
  bool finished_ = false;
};

}  // namespace spillway
