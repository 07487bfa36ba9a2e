#pragma once

// What the tests and the fuzzer of ReplyParser share.

#include <span>
#include <string>
#include <string_view>

#include "engine/text/reply/reply_parser.h"

namespace spillway {

// The tools are `f`, whose parameters are named after their types, and `g`.
ReplyForm ToyReplyForm(ToolStyle style, ReasoningPhase phase = ReasoningPhase::kAfter);

// Parses a reply that arrives in these pieces.
ReplyParts ParsePieces(const ReplyForm& form, std::span<const std::string_view> pieces);

// Writes the parts as one string, such as ~reasoning~content«f {"a": 1}». A call that was cut off
// lacks the closing ».
std::string OutlineOf(const ReplyParts& parts);

}  // namespace spillway
