#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "server/batcher/outbox.h"
#include "server/service/admission/request_bytes.h"
#include "server/service/admission/ticket.h"
#include "server/service/grammar/choice_constraint.h"
#include "server/service/reply/choice_writer.h"
#include "server/service/telemetry/latency_recorder.h"

namespace spillway {

// Takes the tokens of one request's choices from their outboxes, and turns them into pieces of the
// reply and its usage. It has no lock: an intake thread sets it up, and then only the worker thread
// that is running the request uses it.
class ReplyCollector {
 public:
  struct Choice {
    std::shared_ptr<Outbox> outbox;
    ChoiceWriter writer;
    std::shared_ptr<ChoiceConstraint> constraint;  // may be null
    bool counts_prompt = false;                    // the usage has each prompt once, whatever n is
    std::optional<BatchClock::time_point> last_token;
  };

  ReplyCollector(Ticket& ticket, Metrics& metrics)
      : ticket_(ticket), metrics_(metrics), latency_(metrics) {}

  void CountPrompt(const TokenIds& prompt) { usage_.prompt_tokens += std::ssize(prompt); }
  void AddChoice(Choice choice) { choices_.push_back(std::move(choice)); }
  // Call it after the last AddChoice.
  void Start(const GenerationRequest& request);
  // Fails if an unstreamed reply cannot hold the log-probabilities of this many tokens.
  [[nodiscard]] absl::Status CheckReplySize(int64_t generated_tokens) const;

  // Takes new tokens, and holds the memory for them. A stream's pieces are left in `pieces`, while
  // those of an unstreamed reply are moved into its whole choices.
  absl::Status Collect(std::vector<ReplyChoice>& pieces);
  // Whether the last Collect left some choices for the next one.
  [[nodiscard]] bool skipped_choices() const { return skipped_choices_; }
  [[nodiscard]] bool finished() const;

  [[nodiscard]] bool stream() const { return stream_; }
  [[nodiscard]] const Usage& usage() const { return usage_; }
  [[nodiscard]] size_t BytesToFormatWhole() const {
    return BytesToFormat(whole_choices_, logprobs_);
  }
  std::vector<ReplyChoice> TakeWhole() { return std::move(whole_choices_); }
  // Cancels the sequences and frees the choices. The usage stays.
  void Close();

 private:
  absl::Status CollectSome(std::vector<ReplyChoice>& pieces);
  absl::Status CollectOne(Choice& choice, std::vector<ReplyChoice>& pieces);

  Ticket& ticket_;
  Metrics& metrics_;
  LatencyRecorder latency_;
  bool stream_ = false;
  bool logprobs_ = false;
  std::optional<int64_t> max_generated_tokens_;
  std::vector<Choice> choices_;
  size_t next_choice_ = 0;
  bool skipped_choices_ = false;
  std::vector<ReplyChoice> whole_choices_;  // empty for a stream
  Usage usage_;
};

}  // namespace spillway
