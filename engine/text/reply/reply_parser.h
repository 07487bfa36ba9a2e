#pragma once

#include <string_view>

#include "engine/text/reply/calls/call_splitter.h"
#include "engine/text/reply/calls/calls_in_reasoning.h"
#include "engine/text/reply/calls/unmarked_calls.h"
#include "engine/text/reply/reasoning_splitter.h"
#include "engine/text/reply/reply_form.h"

namespace spillway {

// Splits a model's reply into reasoning, content and calls as it arrives, in linear time. However
// the text is cut, the joined parts are the same, and valid UTF-8 pieces give valid UTF-8 parts.
// One thread at a time may use it. The form must outlive it.
class ReplyParser {
 public:
  explicit ReplyParser(const ReplyForm& form);

  // Adds the parts whose meaning is now certain.
  void Push(std::string_view text, ReplyParts& parts);
  // Ends the reply, and adds what was held back. A reply that was `cut_short` would have gone on,
  // so what is a call only at the end of a reply is none there.
  void Finish(bool cut_short, ReplyParts& parts);

  // Whether the last piece belonged to the reasoning or its markers, at least in part.
  [[nodiscard]] bool was_reasoning() const { return reasoning_.was_reasoning(); }
  [[nodiscard]] bool closed_reasoning() const { return reasoning_.closed(); }
  // After Finish: whether what had been held back as reasoning turned out to be calls.
  [[nodiscard]] bool calls_ended_reasoning() const { return calls_ended_reasoning_; }

 private:
  ReasoningSplitter reasoning_;
  CallsInReasoning calls_in_reasoning_;
  UnmarkedCalls unmarked_calls_;
  CallSplitter calls_;
  bool calls_ended_reasoning_ = false;
};

}  // namespace spillway
