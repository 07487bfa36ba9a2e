#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "engine/text/reply/reply_form.h"

namespace spillway {

// Finds tool calls that lack their marker. Small models write an answer of nothing but {"name":
// ..., "arguments": {...}} objects, bare or in a code fence. Beside any other text such an object
// is only an example, so the answer is held back for as long as it could consist of calls alone.
// The form must outlive this object.
class UnmarkedCalls {
 public:
  explicit UnmarkedCalls(const ReplyForm& form);

  // Both return the text that is known not to be part of such calls.
  std::string Push(std::string_view text);
  std::string Finish(bool cut_short, ReplyParts& parts);

 private:
  enum class State : uint8_t { kStart, kBetween, kLanguage, kCall, kOtherAnswer };

  State Step();  // returns the same state if it needs more text
  State ReadBetween();
  State ReadCall();

  const ReplyForm* form_;
  State state_;
  TextCursor cursor_;  // holds the whole answer
  std::unique_ptr<ToolCallParser> parser_;
  ReplyParts calls_;
  size_t first_part_ = 0;  // of the call being read
  bool in_fence_ = false;
};

}  // namespace spillway
