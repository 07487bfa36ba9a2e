#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace spillway {

// A stretch of a reply that has one meaning.
struct ReplyPart {
  enum class Kind : uint8_t {
    kReasoning,
    kContent,
    kCall,       // starts a call; the text is the tool's name
    kArguments,  // more of the last call's JSON object
    kCallEnd,    // has no text; a call that was cut off has no such part
  };

  Kind kind = Kind::kContent;
  std::string text;

  bool operator==(const ReplyPart&) const = default;
};

using ReplyParts = std::vector<ReplyPart>;

// Adds reasoning, content or arguments, to the last part if that is of the same kind.
inline void ExtendParts(ReplyPart::Kind kind, std::string_view text, ReplyParts& parts) {
  if (text.empty()) return;
  if (parts.empty() || parts.back().kind != kind) parts.push_back({.kind = kind});
  parts.back().text += text;
}

}  // namespace spillway
