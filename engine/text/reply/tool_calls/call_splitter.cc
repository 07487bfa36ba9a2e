#include "engine/text/reply/tool_calls/call_splitter.h"

#include <algorithm>
#include <utility>

namespace spillway {
namespace {

constexpr std::string_view kOpenFunction = "<function=";

}  // namespace

CallSplitter::CallSplitter(const ReplyForm& form, Input input)
    : syntax_(form.syntax.tools),
      tools_(&form.tools),
      formatted_(form.formatted && input == Input::kAnswer),
      guided_(form.guided),
      state_(input == Input::kAnswer ? State::kStart : State::kText) {
  if (tools_->empty() || syntax_.style == ToolStyle::kNone) state_ = State::kOnlyContent;
}

void CallSplitter::Push(std::string_view text, ReplyParts& parts) {
  cursor_.Append(text);
  while (Step(parts)) {
  }
}

void CallSplitter::Finish(ReplyParts& parts) {
  if (state_ == State::kAfterCall) return;
  if (state_ == State::kCall && parser_->started()) {
    parser_->Finish(cursor_, parts);
    return;
  }
  cursor_.Take();
  AddContent(cursor_.Release(), parts);
  if (!follows_call_) AppendToParts(ReplyPart::Kind::kContent, space_, parts);
}

bool CallSplitter::Step(ReplyParts& parts) {
  switch (state_) {
    case State::kStart:
      return ReadStart();
    case State::kText:
      return ReadText(parts);
    case State::kOpening:
      return ReadOpening();
    case State::kCall:
      return ReadCall(parts);
    case State::kAfterCall:
      return ReadAfterCall();
    case State::kOnlyContent:
      break;
  }
  cursor_.Take();
  AppendToParts(ReplyPart::Kind::kContent, cursor_.Release(), parts);
  return false;
}

bool CallSplitter::ReadStart() {
  cursor_.TakeWhile(kJsonSpace);
  const TextMatch match = SkipMarker();
  if (match != TextMatch::kNone) return match == TextMatch::kFull;
  if (syntax_.style == ToolStyle::kLlama && !formatted_) {
    state_ = State::kOpening;
  } else {
    ReturnToText();
  }
  return true;
}

bool CallSplitter::ReadText(ReplyParts& parts) {
  while (true) {
    cursor_.TakeUntil(syntax_.marker.substr(0, 1));
    AddContent(cursor_.Release(), parts);
    const TextMatch match = SkipMarker();
    if (match != TextMatch::kNone) return match == TextMatch::kFull;
    cursor_.Take(1);
  }
}

TextMatch CallSplitter::SkipMarker() {
  TextMatch match = cursor_.Skip(syntax_.marker);
  // Qwen's models often leave out the outer <tool_call> tag.
  if (match != TextMatch::kFull && syntax_.style == ToolStyle::kQwenXml) {
    match = std::max(match, MatchStart(kOpenFunction, cursor_.rest()));
  }
  if (match == TextMatch::kFull) {
    state_ = State::kOpening;
    marked_ = true;
    in_list_ = false;
  }
  return match;
}

// Models sometimes use the syntax of a related family, so any unambiguous one is accepted.
bool CallSplitter::ReadOpening() {
  cursor_.TakeWhile(kJsonSpace);
  const TextMatch another_marker = MatchStart(syntax_.marker, cursor_.rest());
  const TextMatch function =
      syntax_.style == ToolStyle::kQwenXml ? cursor_.Skip(kOpenFunction) : TextMatch::kNone;
  if (function == TextMatch::kFull) {
    StartCall(NewXmlCallParser(*tools_, guided_));
  } else if (function == TextMatch::kPartial || another_marker == TextMatch::kPartial) {
    return false;
  } else if (another_marker == TextMatch::kFull) {
    ReturnToText();
  } else if (cursor_.Skip("{") == TextMatch::kFull) {
    StartCall(NewJsonCallParser(*tools_, marked_));
  } else if (!in_list_ && cursor_.Skip("[") == TextMatch::kFull) {
    in_list_ = true;
  } else if (!in_list_ && syntax_.marker == "[TOOL_CALLS]") {
    StartCall(NewNamedCallParser(*tools_));
  } else {
    ReturnToText();
  }
  return true;
}

bool CallSplitter::ReadCall(ReplyParts& parts) {
  const bool ended = parser_->Read(cursor_, parts);
  if (parser_->started()) {
    cursor_.Release();
    space_.clear();
    follows_call_ = true;
    formatted_ = false;
    if (ended) state_ = State::kAfterCall;
  } else if (ended) {
    ReturnToText();
  }
  return ended;
}

bool CallSplitter::ReadAfterCall() {
  cursor_.TakeWhile(" \t\r\n,;");
  if (cursor_.empty()) return false;
  if (cursor_.Skip("{") == TextMatch::kFull) {
    StartCall(NewJsonCallParser(*tools_, marked_));
    return true;
  }
  if (cursor_.Skip("}") == TextMatch::kFull) {  // a surplus brace
    cursor_.Release();
    return true;
  }
  if (in_list_ && cursor_.Skip("]") == TextMatch::kFull) {
    in_list_ = false;
    cursor_.Release();
    return true;
  }
  const TextMatch closer = cursor_.Skip("</tool_call>");
  const TextMatch another = closer == TextMatch::kFull ? TextMatch::kNone : SkipMarker();
  if (another == TextMatch::kFull) return true;
  if (closer == TextMatch::kPartial || another == TextMatch::kPartial) return false;
  if (closer == TextMatch::kFull) cursor_.Release();
  ReturnToText();
  return true;
}

void CallSplitter::StartCall(std::unique_ptr<ToolCallParser> parser) {
  parser_ = std::move(parser);
  state_ = State::kCall;
}

// The buffered text is not searched again, which keeps the time linear.
void CallSplitter::ReturnToText() { state_ = formatted_ ? State::kOnlyContent : State::kText; }

void CallSplitter::AddContent(std::string_view text, ReplyParts& parts) {
  const size_t end = text.find_last_not_of(kJsonSpace) + 1;
  if (end > 0) {
    const bool trims = follows_call_ && !has_content_;
    const size_t start = trims ? text.find_first_not_of(kJsonSpace) : 0;
    if (!trims) AppendToParts(ReplyPart::Kind::kContent, space_, parts);
    AppendToParts(ReplyPart::Kind::kContent, text.substr(start, end - start), parts);
    space_.clear();
    has_content_ = true;
    follows_call_ = false;
  }
  space_ += text.substr(end);
}

}  // namespace spillway
