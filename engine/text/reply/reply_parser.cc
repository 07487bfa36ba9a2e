#include "engine/text/reply/reply_parser.h"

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

ReplyParser::ReplyParser(const ReplyForm& form)
    : reasoning_(form.syntax.reasoning, form.phase, form.continues_text),
      calls_in_reasoning_(form),
      unmarked_calls_(form),
      calls_(form, CallSplitter::Input::kAnswer) {}

void ReplyParser::Push(std::string_view text, ReplyParts& parts) {
  std::string reasoning;
  const std::string answer = reasoning_.Push(text, reasoning);
  calls_in_reasoning_.Push(reasoning, parts);
  if (reasoning_.closed()) calls_in_reasoning_.ReleaseAsReasoning(parts);
  calls_.Push(unmarked_calls_.Push(answer), parts);
}

void ReplyParser::Finish(bool cut_short, ReplyParts& parts) {
  std::string reasoning;
  const std::string answer = reasoning_.Finish(reasoning);
  calls_in_reasoning_.Push(reasoning, parts);
  calls_ended_reasoning_ =
      !cut_short && !reasoning_.closed() && calls_in_reasoning_.ReleaseAsCalls(parts);
  calls_in_reasoning_.ReleaseAsReasoning(parts);
  calls_.Push(unmarked_calls_.Push(answer), parts);
  calls_.Push(unmarked_calls_.Finish(cut_short, parts), parts);
  calls_.Finish(parts);
}

}  // namespace spillway
