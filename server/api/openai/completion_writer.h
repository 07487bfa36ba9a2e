#pragma once

#include <bitset>
#include <string>

#include "server/api/dialect.h"
#include "server/service/request_limits.h"
#include "server/service/served_model.h"

namespace spillway {

// The parts of a request that only shape its reply.
struct CompletionStyle {
  bool chat = false;
  bool stream = false;
  bool logprobs = false;
  bool tokens_as_ids = false;
  bool legacy_functions = false;  // a call is written as `function_call`
  bool include_usage = false;     // in a last chunk of its own
  bool continuous_usage = false;  // in every chunk
};

// Writes one request's updates as OpenAI's completion or chat objects. The model must outlive it.
class CompletionWriter final : public ReplyWriter {
 public:
  CompletionWriter(const ServedModel& model, CompletionStyle style);

  std::string Whole(const Update& update) override;
  // Writes an event for each token.
  std::string Events(const Update& update) override;
  [[nodiscard]] absl::Status RenameErrorField(const absl::Status& error) const override;

 private:
  [[nodiscard]] std::string MessageMembers(const ReplyChoice& choice) const;
  [[nodiscard]] std::string ChoiceObject(const ReplyChoice& choice) const;
  [[nodiscard]] std::string Envelope(const std::string& choices, const Usage* usage) const;

  const Tokenizer* tokenizer_;
  CompletionStyle style_;
  std::string head_;                    // the members that every object starts with
  std::bitset<kMaxChoices> role_sent_;  // by choice
  int64_t streamed_tokens_ = 0;
};

}  // namespace spillway
