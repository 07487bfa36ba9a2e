#include "engine/text/reply/tool_calls/unmarked_calls.h"

#include <algorithm>
#include <iterator>

#include "engine/text/json_strings.h"

namespace spillway {

UnmarkedCalls::UnmarkedCalls(const ReplyForm& form) : form_(&form), state_(State::kStart) {
  if (form.tools.empty() || form.syntax.tools.style == ToolStyle::kNone || form.formatted) {
    state_ = State::kOtherAnswer;
  }
}

std::string UnmarkedCalls::Push(std::string_view text) {
  cursor_.Append(text);
  while (state_ != State::kOtherAnswer) {
    const State next = Step();
    if (next == state_) return {};
    state_ = next;
  }
  cursor_.Take();
  return std::string(cursor_.Release());
}

std::string UnmarkedCalls::Finish(bool cut_short, ReplyParts& parts) {
  if (!cut_short && state_ == State::kBetween && cursor_.empty() && !calls_.empty()) {
    std::ranges::move(calls_, std::back_inserter(parts));
    return {};
  }
  cursor_.Take();
  return std::string(cursor_.Release());
}

UnmarkedCalls::State UnmarkedCalls::Step() {
  if (state_ == State::kBetween) return ReadBetween();
  if (state_ == State::kCall) return ReadCall();
  cursor_.TakeWhile(state_ == State::kLanguage ? kToolNameBytes : kJsonSpace);
  if (cursor_.empty()) return state_;
  // Bare JSON is Llama's own style, whose calls are streamed.
  const bool is_own_style = state_ == State::kStart && cursor_.next() != '`' &&
                            form_->syntax.tools.style == ToolStyle::kLlama;
  return is_own_style ? State::kOtherAnswer : State::kBetween;
}

UnmarkedCalls::State UnmarkedCalls::ReadBetween() {
  while (true) {
    cursor_.TakeWhile(" \t\r\n,;[]");
    if (cursor_.Skip("{") == TextMatch::kFull) {
      parser_ = NewJsonCallParser(form_->tools, /*marked=*/false);
      first_part_ = calls_.size();
      return State::kCall;
    }
    TextMatch match = cursor_.Skip("```");
    if (match == TextMatch::kFull) {
      in_fence_ = !in_fence_;
      if (in_fence_) return State::kLanguage;
    }
    // Models also write only the closing marker, or copy the tags around the list of tools.
    for (const std::string_view tag : {"</tool_call>", "<tools>", "</tools>"}) {
      if (match != TextMatch::kFull) match = std::max(match, cursor_.Skip(tag));
    }
    if (match == TextMatch::kPartial) return state_;
    if (match == TextMatch::kNone) return State::kOtherAnswer;
  }
}

UnmarkedCalls::State UnmarkedCalls::ReadCall() {
  if (!parser_->Read(cursor_, calls_)) return state_;
  if (!parser_->is_exact()) return State::kOtherAnswer;
  const std::string& name = calls_[first_part_].text;
  const std::string& arguments = calls_[first_part_ + 1].text;
  return IsJson(arguments) && !form_->strict_tools.contains(name) ? State::kBetween
                                                                  : State::kOtherAnswer;
}

}  // namespace spillway
