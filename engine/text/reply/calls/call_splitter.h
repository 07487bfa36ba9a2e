#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "engine/text/reply/calls/call_reader.h"
#include "engine/text/reply/reply_form.h"

namespace spillway {

// Splits an answer into content and calls. The white space before a call is dropped, and so is any
// after the last. Text that only looked like a call is content.
class CallSplitter {
 public:
  // Reasoning follows no format, and its calls always have their marker.
  enum class Reads : uint8_t { kAnswer, kReasoning };

  // The form must outlive it. Without tools, all is content. A formatted answer is either calls,
  // which start with the marker, or content from end to end.
  CallSplitter(const ReplyForm& form, Reads reads);

  void Push(std::string_view text, ReplyParts& parts);
  void Finish(ReplyParts& parts);

 private:
  enum class State : uint8_t { kStart, kText, kOpening, kCall, kAfterCall, kOnlyContent };

  // Each returns false if it needs more text.
  bool Step(ReplyParts& parts);
  bool ReadStart();
  bool ReadText(ReplyParts& parts);
  bool ReadOpening();
  bool ReadCall(ReplyParts& parts);
  bool ReadAfterCall();

  // Moves past what announces a call, if that comes next.
  Sight SkipAnnouncement();
  void StartCall(std::unique_ptr<CallReader> reader);
  void ReturnToText();
  void AddContent(std::string_view text, ReplyParts& parts);

  ToolSyntax syntax_;
  const CallableTools* tools_;
  bool formatted_;
  bool guided_;
  State state_;
  TextCursor cursor_;  // holds whatever is content unless a call begins
  std::unique_ptr<CallReader> reader_;
  std::string space_;  // after the content so far
  bool announced_ = false;
  bool in_list_ = false;
  bool has_content_ = false;
  bool follows_call_ = false;  // no content has come since the last call
};

}  // namespace spillway
