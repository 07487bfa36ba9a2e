#include "engine/text/reply/reasoning_splitter.h"

namespace spillway {

ReasoningSplitter::ReasoningSplitter(const ReasoningSyntax& syntax, ReasoningPhase phase,
                                     bool continues_text)
    : syntax_(syntax),
      state_(phase == ReasoningPhase::kAfter ? State::kAnswer : State::kStart),
      opened_by_prompt_(phase == ReasoningPhase::kInside) {
  if (opened_by_prompt_ && continues_text) state_ = State::kReasoning;
}

std::string ReasoningSplitter::Push(std::string_view text, std::string& reasoning) {
  cursor_.Append(text);
  if (state_ == State::kStart) ReadStart();
  was_reasoning_ = state_ == State::kOpened || state_ == State::kReasoning ||
                   (state_ == State::kStart && opened_by_prompt_);
  const auto skip_line_breaks = [&](State then) {
    cursor_.TakeWhile("\n");
    cursor_.Release();
    if (!cursor_.empty()) state_ = then;
  };
  if (state_ == State::kOpened) skip_line_breaks(State::kReasoning);
  if (state_ == State::kReasoning) ReadReasoning(reasoning);
  if (state_ == State::kClosed) skip_line_breaks(State::kAnswer);
  if (state_ != State::kAnswer) return {};
  cursor_.Take();
  return std::string(cursor_.Release());
}

std::string ReasoningSplitter::Finish(std::string& reasoning) {
  cursor_.Take();
  const std::string_view held = cursor_.Release();
  if (state_ == State::kStart && !opened_by_prompt_) return std::string(held);
  if (held.find_first_not_of(kJsonSpace) != std::string_view::npos) reasoning += held;
  return {};
}

// Some models open the block again although the prompt has done so.
void ReasoningSplitter::ReadStart() {
  cursor_.TakeWhile(kJsonSpace);
  const TextMatch match = cursor_.Skip(syntax_.open);
  if (match == TextMatch::kPartial) return;
  state_ = match == TextMatch::kFull || opened_by_prompt_ ? State::kOpened : State::kAnswer;
}

void ReasoningSplitter::ReadReasoning(std::string& reasoning) {
  const std::string stops = {'\n', syntax_.close.front()};
  while (true) {
    // Line breaks stay buffered, since they are dropped if the closing marker follows.
    cursor_.TakeWhile("\n");
    const TextMatch match = cursor_.Skip(syntax_.close);
    if (match == TextMatch::kPartial) return;
    if (match == TextMatch::kFull) break;
    cursor_.Take(1);
    cursor_.TakeUntil(stops);
    reasoning += cursor_.Release();
  }
  state_ = State::kClosed;
  closed_ = true;
}

}  // namespace spillway
