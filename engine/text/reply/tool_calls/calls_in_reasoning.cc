#include "engine/text/reply/tool_calls/calls_in_reasoning.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace spillway {

void CallsInReasoning::Push(std::string_view reasoning, ReplyParts& parts) {
  if (reasoning.empty()) return;
  held_ += reasoning;
  splitter_.Push(reasoning, answer_);
  if (answer_.empty() || answer_.front().kind != ReplyPart::Kind::kContent) return;
  // Before the first call, the splitter's content is its input unchanged.
  AppendToParts(ReplyPart::Kind::kReasoning, answer_.front().text, parts);
  held_.erase(0, answer_.front().text.size());
  answer_.erase(answer_.begin());
}

void CallsInReasoning::ReleaseAsReasoning(ReplyParts& parts) {
  AppendToParts(ReplyPart::Kind::kReasoning, std::exchange(held_, {}), parts);
}

bool CallsInReasoning::ReleaseAsCalls(ReplyParts& parts) {
  splitter_.Finish(answer_);
  if (std::ranges::count(answer_, ReplyPart::Kind::kCallEnd, &ReplyPart::kind) == 0) return false;
  std::ranges::move(answer_, std::back_inserter(parts));
  held_.clear();
  return true;
}

}  // namespace spillway
