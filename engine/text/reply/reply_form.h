#pragma once

#include <functional>
#include <set>
#include <string>

#include "engine/text/reply/calls/call_reader.h"
#include "engine/text/reply/reply_syntax.h"

namespace spillway {

// What one reply may hold besides content.
struct ReplyForm {
  ReplySyntax syntax;
  ReasoningPhase phase = ReasoningPhase::kAfter;
  CallableTools tools;
  // Their arguments must follow their schemas, which a grammar ensures only behind the marker.
  std::set<std::string, std::less<>> strict_tools;
  bool formatted = false;  // the answer follows a format, so it may look like anything
  bool guided = false;     // a grammar may hold the calls, so what looks like a slip is meant
};

}  // namespace spillway
