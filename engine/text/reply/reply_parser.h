#pragma once

#include <string>
#include <string_view>

#include "engine/text/reply/reasoning_splitter.h"
#include "engine/text/reply/reply_form.h"
#include "engine/text/reply/tool_calls/call_splitter.h"
#include "engine/text/reply/tool_calls/unmarked_calls.h"

namespace spillway {

// Finds tool calls in reasoning that is never closed. Models sometimes go straight from reasoning
// to a call, but they also draft calls there that they do not mean to make. Only the rest of the
// reply tells the two apart, so the reasoning is held back from its first call on.
class CallsInReasoning {
 public:
  explicit CallsInReasoning(const ReplyForm& form)
      : splitter_(form, CallSplitter::Input::kReasoning) {}

  // Adds the reasoning that comes before any call.
  void Push(std::string_view reasoning, ReplyParts& parts);

  // After either of these, no more text may be pushed.
  void ReleaseAsReasoning(ReplyParts& parts);
  // Parses the held text as an answer. If it has no complete call, this releases nothing and
  // returns false.
  bool ReleaseAsCalls(ReplyParts& parts);

 private:
  CallSplitter splitter_;
  std::string held_;
  ReplyParts answer_;  // what the splitter has made of `held_`
};

// Splits a model's reply into reasoning, content and tool calls as it streams, in linear time. The
// joined parts do not depend on how the text is cut into pieces, and valid UTF-8 pieces give valid
// UTF-8 parts. One thread at a time may use it. The form must outlive it.
class ReplyParser {
 public:
  explicit ReplyParser(const ReplyForm& form);

  // Adds the parts whose meaning is now certain.
  void Push(std::string_view text, ReplyParts& parts);
  // Ends the reply, and adds what was held back. Some text is a call only if the reply ends with
  // it. That does not apply if the reply was `cut_short`, since it would have continued.
  void Finish(bool cut_short, ReplyParts& parts);

  // Whether the last piece belonged to the reasoning or its markers, at least in part.
  [[nodiscard]] bool was_reasoning() const { return reasoning_.was_reasoning(); }
  [[nodiscard]] bool closed_reasoning() const { return reasoning_.closed(); }
  // After Finish, whether text that was held back as reasoning turned out to be calls.
  [[nodiscard]] bool calls_ended_reasoning() const { return calls_ended_reasoning_; }

 private:
  ReasoningSplitter reasoning_;
  CallsInReasoning calls_in_reasoning_;
  UnmarkedCalls unmarked_calls_;
  CallSplitter calls_;
  bool calls_ended_reasoning_ = false;
};

}  // namespace spillway
