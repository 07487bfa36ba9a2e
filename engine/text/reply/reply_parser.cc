#include "engine/text/reply/reply_parser.h"

#include <string>

namespace spillway {

ReplyParser::ReplyParser(const ReplyForm& form)
    : reasoning_(form.syntax.reasoning, form.phase),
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
