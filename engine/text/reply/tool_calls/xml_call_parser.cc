// Parses Qwen's XML tool calls, and converts their parameters to a JSON object as they stream.

#include <algorithm>
#include <set>
#include <utility>

#include "engine/text/json_strings.h"
#include "engine/text/reply/tool_calls/tool_call_parser.h"
#include "engine/text/reply/tool_calls/xml_value.h"

namespace spillway {
namespace {

constexpr std::string_view kOpenParameter = "<parameter=";
constexpr std::string_view kCloseParameter = "</parameter>";
constexpr std::string_view kCloseFunction = "</function>";

// The limit bounds how much text is scanned again while a match is partial.
std::string_view SkipSpaces(std::string_view text) {
  constexpr size_t kMaxSpaces = 32;
  const std::string_view gap = text.substr(0, kMaxSpaces);
  return text.substr(std::min(gap.size(), gap.find_first_not_of(kJsonSpace)));
}

// Nothing is escaped in a value, so a closing tag counts only before another tag of the call.
TextMatch MatchClosingTag(std::string_view text) {
  if (text.starts_with('\n')) text.remove_prefix(1);
  if (const TextMatch tag = MatchStart(kCloseParameter, text); tag != TextMatch::kFull) return tag;
  text = SkipSpaces(text.substr(kCloseParameter.size()));
  return std::max({MatchStart(kOpenParameter, text), MatchStart(kCloseFunction, text),
                   MatchStart("</tool_call>", text)});
}

// Matches the end of this call and the start of another. The closing tags alone match partially.
TextMatch MatchNextCall(std::string_view text) {
  if (text.starts_with('\n')) text.remove_prefix(1);
  for (const std::string_view tag : {kCloseFunction, std::string_view("</tool_call>")}) {
    if (const TextMatch match = MatchStart(tag, text); match != TextMatch::kFull) return match;
    text = SkipSpaces(text.substr(tag.size()));
  }
  return MatchStart("<tool_call>", text);
}

class XmlCallParser final : public ToolCallParser {
 public:
  XmlCallParser(const CallableTools& tools, bool guided) : tools_(tools), guided_(guided) {}

  bool Read(TextCursor& cursor, ReplyParts& parts) override {
    while (state_ != State::kDone) {
      const State next = Step(cursor, parts);
      if (next == state_) return false;
      state_ = next;
    }
    return true;
  }

  void Finish(TextCursor& cursor, ReplyParts& parts) override {
    if (state_ != State::kValue) return;
    if (!guided_ && SkipSpaces(cursor.rest()).starts_with(kCloseFunction)) {
      CloseValue(parts);
      ReadBetween(cursor, parts);
    } else if (!streams()) {
      AppendToParts(kArguments, text_, parts);
    }
  }

 private:
  enum class State : uint8_t { kName, kBetween, kKey, kBeforeValue, kValue, kDone };
  static constexpr ReplyPart::Kind kArguments = ReplyPart::Kind::kArguments;

  State Step(TextCursor& cursor, ReplyParts& parts) {
    if (state_ == State::kName) return ReadName(cursor, parts);
    if (state_ == State::kBetween) return ReadBetween(cursor, parts);
    if (state_ == State::kKey) return ReadKey(cursor, parts);
    if (state_ == State::kValue) return ReadValue(cursor, parts);
    return cursor.Skip("\n") == TextMatch::kPartial ? state_ : State::kValue;
  }

  State ReadName(TextCursor& cursor, ReplyParts& parts) {
    text_ += cursor.TakeWhile(kToolNameBytes);
    if (cursor.empty()) return state_;
    const auto tool = tools_.find(text_);
    if (tool == tools_.end() || cursor.Skip(">") != TextMatch::kFull) return State::kDone;
    types_ = &tool->second;
    StartCall(std::exchange(text_, {}), parts);
    AppendToParts(kArguments, "{", parts);
    return State::kBetween;
  }

  State ReadBetween(TextCursor& cursor, ReplyParts& parts) {
    cursor.TakeWhile(kJsonSpace);
    const TextMatch parameter = cursor.Skip(kOpenParameter);
    if (parameter == TextMatch::kFull) return State::kKey;
    if (parameter == TextMatch::kPartial || cursor.Skip(kCloseFunction) == TextMatch::kPartial)
      return state_;
    AppendToParts(kArguments, "}", parts);
    parts.push_back({.kind = ReplyPart::Kind::kCallEnd});
    return State::kDone;
  }

  State ReadKey(TextCursor& cursor, ReplyParts& parts) {
    text_ += cursor.TakeUntil(">");
    if (cursor.Skip(">") != TextMatch::kFull) return state_;
    key_ = std::exchange(text_, {});
    std::string json = keys_.empty() ? "\"" : ", \"";
    keys_.insert(key_);
    AppendJsonEscaped(key_, json);
    AppendToParts(kArguments, json + (streams() ? "\": \"" : "\": "), parts);
    return State::kBeforeValue;
  }

  State ReadValue(TextCursor& cursor, ReplyParts& parts) {
    TextMatch end = TextMatch::kNone;
    while ((end = MatchValueEnd(cursor.rest())) == TextMatch::kNone) {
      text_ += cursor.Take(1);
      text_ += cursor.TakeUntil("\n<");
    }
    std::string json;
    if (streams()) AppendJsonEscaped(std::exchange(text_, {}), json);
    AppendToParts(kArguments, json, parts);
    if (end != TextMatch::kFull) return state_;
    CloseValue(parts);
    cursor.Skip("\n");
    cursor.Skip(kCloseParameter);
    return State::kBetween;
  }

  void CloseValue(ReplyParts& parts) {
    AppendToParts(kArguments, streams() ? "\"" : JsonOfXmlValue(text_, key_, *types_), parts);
    text_.clear();
  }

  // Without a grammar, models sometimes leave out a value's closing tag.
  [[nodiscard]] TextMatch MatchValueEnd(std::string_view text) const {
    if (guided_) return MatchClosingTag(text);
    return std::max({MatchClosingTag(text), MatchNextCall(text), MatchNextKey(text)});
  }

  // Matches a new line that opens a parameter which the tool has and the call still lacks.
  [[nodiscard]] TextMatch MatchNextKey(std::string_view text) const {
    constexpr std::string_view kOpening = "\n<parameter=";
    constexpr size_t kLongestKey = 128;
    if (const TextMatch match = MatchStart(kOpening, text); match != TextMatch::kFull) return match;
    text = text.substr(kOpening.size(), kLongestKey + 1);
    const size_t end = text.find_first_of("<>\n");
    if (end == std::string_view::npos) {
      return text.size() > kLongestKey ? TextMatch::kNone : TextMatch::kPartial;
    }
    const std::string key(text.substr(0, end));
    const bool lacks_it = types_->by_name.contains(key) && !keys_.contains(key);
    return text[end] == '>' && lacks_it ? TextMatch::kFull : TextMatch::kNone;
  }

  // Only a string can be streamed. Any other value must be complete before its type is known.
  [[nodiscard]] bool streams() const { return types_->KindsOf(key_) == kJsonString; }

  const CallableTools& tools_;
  bool guided_;
  const ParameterTypes* types_ = nullptr;
  State state_ = State::kName;
  std::string text_;            // of the name, key or value being read
  std::string key_;             // of the value being read
  std::set<std::string> keys_;  // so far
};

}  // namespace

std::unique_ptr<ToolCallParser> NewXmlCallParser(const CallableTools& tools, bool guided) {
  return std::make_unique<XmlCallParser>(tools, guided);
}

}  // namespace spillway
