#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace spillway {

// A run of a reply that is all of one kind. ReplyParser splits a reply into these.
struct ReplyPart {
  enum class Kind : uint8_t {
    kReasoning,
    kContent,
    kCall,       // starts a call; the text is the tool's name
    kArguments,  // continues the last call's JSON object
    kCallEnd,    // has no text; a call that was cut off has no such part
  };

  Kind kind = Kind::kContent;
  std::string text;

  bool operator==(const ReplyPart&) const = default;
};

using ReplyParts = std::vector<ReplyPart>;

// Appends reasoning, content or arguments, and extends the last part if it is of the same kind.
inline void AppendToParts(ReplyPart::Kind kind, std::string_view text, ReplyParts& parts) {
  if (text.empty()) return;
  if (parts.empty() || parts.back().kind != kind) parts.push_back({.kind = kind});
  parts.back().text += text;
}

}  // namespace spillway
