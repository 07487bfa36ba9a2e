#pragma once

#include <functional>
#include <set>
#include <string>

#include "engine/text/reply/reply_syntax.h"
#include "engine/text/reply/tool_calls/tool_call_parser.h"

namespace spillway {

// Tells ReplyParser what one reply may contain besides plain content.
struct ReplyForm {
  ReplySyntax syntax;
  ReasoningPhase phase = ReasoningPhase::kAfter;
  bool continues_text = false;  // the prompt holds the start of the reasoning or of the answer
  CallableTools tools;
  // The arguments of these tools must follow their schemas. A grammar ensures that only after the
  // tool call marker, so a call to one of them without the marker is not accepted.
  std::set<std::string, std::less<>> strict_tools;
  // The answer follows a response format, so it may look like a call without being one.
  bool formatted = false;
  // A grammar may constrain the calls, so what looks like a mistake in one is not corrected.
  bool guided = false;
};

}  // namespace spillway
