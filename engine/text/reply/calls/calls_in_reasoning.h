#pragma once

#include <string>
#include <string_view>

#include "engine/text/reply/calls/call_splitter.h"

namespace spillway {

// Models sometimes go from their reasoning to a call, and end without having closed the reasoning.
// They also draft calls there that they do not mean to make. Only what follows tells the two apart,
// so this holds the reasoning back from its first call on. The form must outlive it.
class CallsInReasoning {
 public:
  explicit CallsInReasoning(const ReplyForm& form)
      : splitter_(form, CallSplitter::Reads::kReasoning) {}

  // Adds the reasoning that comes before any call.
  void Push(std::string_view reasoning, ReplyParts& parts);

  // After either of these, no more text may be pushed.
  void ReleaseAsReasoning(ReplyParts& parts);
  // Reads what was held as an answer. False, with nothing released, unless it has a whole call.
  bool ReleaseAsCalls(ReplyParts& parts);

 private:
  CallSplitter splitter_;
  std::string held_;
  ReplyParts answer_;  // what the splitter has made of `held_`
};

}  // namespace spillway
