#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "engine/text/reply/reply_part.h"
#include "engine/text/reply/text_cursor.h"
#include "engine/text/reply/tool_calls/parameter_types.h"

namespace spillway {

inline constexpr size_t kMaxToolNameBytes = 128;
inline constexpr std::string_view kToolNameBytes =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/";

// The tools that may be called, by name. Only calls in XML need the types.
using CallableTools = std::map<std::string, ParameterTypes, std::less<>>;

// Parses streamed text that may be one tool call. It adds no part until it has seen the name of a
// callable tool and the start of the arguments. From then on the text is a call, whatever follows.
class ToolCallParser {
 public:
  virtual ~ToolCallParser() = default;

  // Returns false if it needs more text. Otherwise the cursor is at the first byte that it did not
  // consume.
  virtual bool Read(TextCursor& cursor, ReplyParts& parts) = 0;
  // Is called if the reply ends inside a call that has started.
  virtual void Finish(TextCursor& cursor, ReplyParts& parts) = 0;

  [[nodiscard]] bool started() const { return started_; }
  // Whether a JSON call was read up to its closing brace, and had no unknown key.
  [[nodiscard]] virtual bool is_exact() const { return false; }

 protected:
  void StartCall(std::string name, ReplyParts& parts) {
    started_ = true;
    parts.push_back({.kind = ReplyPart::Kind::kCall, .text = std::move(name)});
  }

 private:
  bool started_ = false;
};

// The tools must outlive the parsers.

// Parses {"name": ..., "arguments": ...}, from after its opening brace. Unless it is `marked` as a
// call, the object must have arguments and no unknown keys, since it may well be an answer.
std::unique_ptr<ToolCallParser> NewJsonCallParser(const CallableTools& tools, bool marked);
// Parses name[ARGS]{...}.
std::unique_ptr<ToolCallParser> NewNamedCallParser(const CallableTools& tools);
// Parses an XML call, from after "<function=". If a grammar `guided` the call, only the closing tag
// ends a value.
std::unique_ptr<ToolCallParser> NewXmlCallParser(const CallableTools& tools, bool guided);

}  // namespace spillway
