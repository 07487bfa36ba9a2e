#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "engine/text/reply/reply_form.h"
#include "engine/text/reply/tool_calls/tool_call_parser.h"

namespace spillway {

// Splits a streamed answer into content and tool calls. White space before a call and after the
// last call is dropped. Text that only looked like a call is content.
class CallSplitter {
 public:
  // Reasoning never follows a response format, and a call within it always has its marker.
  enum class Input : uint8_t { kAnswer, kReasoning };

  // The form must outlive the splitter. Without tools, everything is content. An answer with a
  // response format is either calls, which start with the marker, or content throughout.
  CallSplitter(const ReplyForm& form, Input input);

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

  // Moves past the tool call marker, if that comes next.
  TextMatch SkipMarker();
  void StartCall(std::unique_ptr<ToolCallParser> parser);
  void ReturnToText();
  void AddContent(std::string_view text, ReplyParts& parts);

  ToolSyntax syntax_;
  const CallableTools* tools_;
  bool formatted_;
  bool guided_;
  State state_;
  TextCursor cursor_;  // buffers text that is content unless a call starts
  std::unique_ptr<ToolCallParser> parser_;
  std::string space_;  // the white space after the content so far
  bool marked_ = false;
  bool in_list_ = false;
  bool has_content_ = false;
  bool follows_call_ = false;  // no content has come since the last call
};

}  // namespace spillway
