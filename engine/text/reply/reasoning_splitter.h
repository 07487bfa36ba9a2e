#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/text/reply/reply_syntax.h"
#include "engine/text/reply/text_cursor.h"

namespace spillway {

// Separates the reasoning block at the start of a reply from the answer. It drops the markers, such
// as <think>, and the line breaks around them. A marker anywhere else is ordinary text.
class ReasoningSplitter {
 public:
  // With `continues_text`, the prompt has begun the reasoning, so white space at the start is kept.
  ReasoningSplitter(const ReasoningSyntax& syntax, ReasoningPhase phase,
                    bool continues_text = false);

  // Both append to `reasoning`, and return the text that is known to belong to the answer.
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
