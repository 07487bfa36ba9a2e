#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "engine/text/reply/reply_form.h"

namespace spillway {

// Finds the calls in an answer that is nothing but {"name": ..., "arguments": {...}} objects, bare
// or in a code fence, as small models write them. Beside any other text they are an example, so the
// answer is held back for as long as it could be such calls. The form must outlive it.
class UnmarkedCalls {
 public:
  explicit UnmarkedCalls(const ReplyForm& form);

  // Both return the text that is known to be no such answer.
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
  std::unique_ptr<CallReader> reader_;
  ReplyParts calls_;
  size_t first_part_ = 0;  // of the call being read
  bool in_fence_ = false;
};

}  // namespace spillway
