#pragma once

#include <string_view>

#include "engine/text/reply/call_splitter.h"
#include "engine/text/reply/reasoning_splitter.h"

namespace spillway {

// What one reply may hold besides content.
struct ReplyForm {
  ReplySyntax syntax;
  ReasoningPhase phase = ReasoningPhase::kAfter;
  CallableTools tools;
  bool formatted = false;  // the answer follows a format, so it may look like anything
  bool guided = false;     // a grammar may hold the calls, so what looks like a slip is meant
};

// Splits a model's reply into reasoning, content and calls as it arrives, in linear time. However
// the text is cut, the joined parts are the same, and valid UTF-8 pieces give valid UTF-8 parts.
// One thread at a time may use it. The form must outlive it.
class ReplyParser {
 public:
  explicit ReplyParser(const ReplyForm& form)
      : reasoning_(form.syntax.reasoning, form.phase),
        calls_(form.syntax.tools, form.tools, form.formatted, form.guided) {}

  // Adds the parts whose meaning is now certain.
  void Push(std::string_view text, ReplyParts& parts) {
    calls_.Push(reasoning_.Push(text, parts), parts);
  }

  // Ends the reply, and adds what was held back.
  void Finish(ReplyParts& parts) {
    calls_.Push(reasoning_.Finish(parts), parts);
    calls_.Finish(parts);
  }

  // Whether the last piece belonged to the reasoning or its markers, at least in part.
  [[nodiscard]] bool was_reasoning() const { return reasoning_.was_reasoning(); }
  [[nodiscard]] bool closed_reasoning() const { return reasoning_.closed(); }

 private:
  ReasoningSplitter reasoning_;
  CallSplitter calls_;
};

}  // namespace spillway
