#pragma once

#include <string>
#include <string_view>

#include "engine/text/reply/tool_calls/call_splitter.h"

namespace spillway {

// Finds tool calls in reasoning that is never closed. Models sometimes go straight from their
// reasoning to a call, but they also draft calls there that they do not mean to make. Only the rest
// of the reply tells the two apart, so the reasoning is held back from its first call on. The form
// must outlive this object.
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

}  // namespace spillway
