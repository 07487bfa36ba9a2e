#include "engine/text/reply/calls/call_splitter.h"

#include <algorithm>
#include <utility>

namespace spillway {
namespace {

constexpr std::string_view kOpenFunction = "<function=";

}  // namespace

CallSplitter::CallSplitter(const ReplyForm& form, Reads reads)
    : syntax_(form.syntax.tools),
      tools_(&form.tools),
      formatted_(form.formatted && reads == Reads::kAnswer),
      guided_(form.guided),
      state_(reads == Reads::kAnswer ? State::kStart : State::kText) {
  if (tools_->empty() || syntax_.style == ToolStyle::kNone) state_ = State::kOnlyContent;
}

void CallSplitter::Push(std::string_view text, ReplyParts& parts) {
  cursor_.Append(text);
  while (Step(parts)) {
  }
}

void CallSplitter::Finish(ReplyParts& parts) {
  if (state_ == State::kAfterCall) return;
  if (state_ == State::kCall && reader_->begun()) {
    reader_->Finish(cursor_, parts);
    return;
  }
  cursor_.Take();
  AddContent(cursor_.Release(), parts);
  if (!follows_call_) ExtendParts(ReplyPart::Kind::kContent, space_, parts);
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
  ExtendParts(ReplyPart::Kind::kContent, cursor_.Release(), parts);
  return false;
}

bool CallSplitter::ReadStart() {
  cursor_.TakeWhile(kJsonSpace);
  const Sight sight = SkipAnnouncement();
  if (sight != Sight::kNo) return sight == Sight::kYes;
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
    const Sight sight = SkipAnnouncement();
    if (sight != Sight::kNo) return sight == Sight::kYes;
    cursor_.Take(1);
  }
}

Sight CallSplitter::SkipAnnouncement() {
  Sight sight = cursor_.Skip(syntax_.marker);
  // These models often leave the outer tag out.
  if (sight != Sight::kYes && syntax_.style == ToolStyle::kQwenXml) {
    sight = std::max(sight, SightOf(kOpenFunction, cursor_.rest()));
  }
  if (sight == Sight::kYes) {
    state_ = State::kOpening;
    announced_ = true;
    in_list_ = false;
  }
  return sight;
}

// Models stray into their relatives' forms, so whatever can be told apart is accepted.
bool CallSplitter::ReadOpening() {
  cursor_.TakeWhile(kJsonSpace);
  const Sight another_marker = SightOf(syntax_.marker, cursor_.rest());
  const Sight function =
      syntax_.style == ToolStyle::kQwenXml ? cursor_.Skip(kOpenFunction) : Sight::kNo;
  if (function == Sight::kYes) {
    StartCall(NewXmlCallReader(*tools_, guided_));
  } else if (function == Sight::kMaybe || another_marker == Sight::kMaybe) {
    return false;
  } else if (another_marker == Sight::kYes) {
    ReturnToText();
  } else if (cursor_.Skip("{") == Sight::kYes) {
    StartCall(NewJsonCallReader(*tools_, announced_));
  } else if (!in_list_ && cursor_.Skip("[") == Sight::kYes) {
    in_list_ = true;
  } else if (!in_list_ && syntax_.marker == "[TOOL_CALLS]") {
    StartCall(NewNamedCallReader(*tools_));
  } else {
    ReturnToText();
  }
  return true;
}

bool CallSplitter::ReadCall(ReplyParts& parts) {
  const bool ended = reader_->Read(cursor_, parts);
  if (reader_->begun()) {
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
  if (cursor_.Skip("{") == Sight::kYes) {
    StartCall(NewJsonCallReader(*tools_, announced_));
    return true;
  }
  if (cursor_.Skip("}") == Sight::kYes) {  // one too many
    cursor_.Release();
    return true;
  }
  if (in_list_ && cursor_.Skip("]") == Sight::kYes) {
    in_list_ = false;
    cursor_.Release();
    return true;
  }
  const Sight closer = cursor_.Skip("</tool_call>");
  const Sight another = closer == Sight::kYes ? Sight::kNo : SkipAnnouncement();
  if (another == Sight::kYes) return true;
  if (closer == Sight::kMaybe || another == Sight::kMaybe) return false;
  if (closer == Sight::kYes) cursor_.Release();
  ReturnToText();
  return true;
}

void CallSplitter::StartCall(std::unique_ptr<CallReader> reader) {
  reader_ = std::move(reader);
  state_ = State::kCall;
}

// What the cursor holds is not searched again, which keeps the time linear.
void CallSplitter::ReturnToText() { state_ = formatted_ ? State::kOnlyContent : State::kText; }

void CallSplitter::AddContent(std::string_view text, ReplyParts& parts) {
  const size_t end = text.find_last_not_of(kJsonSpace) + 1;
  if (end > 0) {
    const bool trims = follows_call_ && !has_content_;
    const size_t start = trims ? text.find_first_not_of(kJsonSpace) : 0;
    if (!trims) ExtendParts(ReplyPart::Kind::kContent, space_, parts);
    ExtendParts(ReplyPart::Kind::kContent, text.substr(start, end - start), parts);
    space_.clear();
    has_content_ = true;
    follows_call_ = false;
  }
  space_ += text.substr(end);
}

}  // namespace spillway
