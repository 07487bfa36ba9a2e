#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/text/reply/reply_syntax.h"
#include "engine/text/reply/text_cursor.h"

namespace spillway {

// Takes the reasoning off the start of a reply, without its markers and the line breaks around
// them. Markers anywhere else are text.
class ReasoningSplitter {
 public:
  ReasoningSplitter(const ReasoningSyntax& syntax, ReasoningPhase phase);

  // Both add to `reasoning`, and return what they know to be the answer.
  std::string Push(std::string_view text, std::string& reasoning);
  std::string Finish(std::string& reasoning);

  // Whether the last piece belonged to the reasoning or its markers, at least in part.
  [[nodiscard]] bool was_reasoning() const { return was_reasoning_; }
  // Whether the closing marker has been read.
  [[nodiscard]] bool closed() const { return closed_; }

 private:
  enum class State : uint8_t { kStart, kOpened, kReasoning, kClosed, kAnswer };

  void ReadStart();
  void ReadReasoning(std::string& reasoning);

  ReasoningSyntax syntax_;
  State state_;
  bool opened_by_prompt_;
  bool was_reasoning_ = false;
  bool closed_ = false;
  TextCursor cursor_;
};

}  // namespace spillway
