#include <algorithm>
#include <set>
#include <utility>

#include "engine/text/reply/calls/bare_value.h"
#include "engine/text/reply/calls/call_reader.h"
#include "engine/text/reply/calls/json_text.h"

namespace spillway {
namespace {

constexpr std::string_view kOpenParameter = "<parameter=";
constexpr std::string_view kCloseParameter = "</parameter>";
constexpr std::string_view kCloseFunction = "</function>";

// The limit bounds the text that is looked at again.
std::string_view AfterGap(std::string_view text) {
  constexpr size_t kLongestGap = 32;
  const std::string_view gap = text.substr(0, kLongestGap);
  return text.substr(std::min(gap.size(), gap.find_first_not_of(kJsonSpace)));
}

// Nothing is escaped in a value, so its closing tag counts only where the call goes on after it.
Sight SightOfValueEnd(std::string_view text) {
  if (text.starts_with('\n')) text.remove_prefix(1);
  if (const Sight tag = SightOf(kCloseParameter, text); tag != Sight::kYes) return tag;
  text = AfterGap(text.substr(kCloseParameter.size()));
  return std::max({SightOf(kOpenParameter, text), SightOf(kCloseFunction, text),
                   SightOf("</tool_call>", text)});
}

// Whether the call closes and another opens. The text's end, after either closing tag, is kMaybe.
Sight SightOfNextCall(std::string_view text) {
  if (text.starts_with('\n')) text.remove_prefix(1);
  for (const std::string_view tag : {kCloseFunction, std::string_view("</tool_call>")}) {
    if (const Sight sight = SightOf(tag, text); sight != Sight::kYes) return sight;
    text = AfterGap(text.substr(tag.size()));
  }
  return SightOf("<tool_call>", text);
}

class XmlCallReader final : public CallReader {
 public:
  XmlCallReader(const CallableTools& tools, bool guided) : tools_(tools), guided_(guided) {}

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
    if (!guided_ && AfterGap(cursor.rest()).starts_with(kCloseFunction)) {
      CloseValue(parts);
      ReadBetween(cursor, parts);
    } else if (!streams()) {
      ExtendParts(kArguments, text_, parts);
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
    return cursor.Skip("\n") == Sight::kMaybe ? state_ : State::kValue;
  }

  State ReadName(TextCursor& cursor, ReplyParts& parts) {
    text_ += cursor.TakeWhile(kToolNameBytes);
    if (cursor.empty()) return state_;
    const auto tool = tools_.find(text_);
    if (tool == tools_.end() || cursor.Skip(">") != Sight::kYes) return State::kDone;
    types_ = &tool->second;
    Begin(std::exchange(text_, {}), parts);
    ExtendParts(kArguments, "{", parts);
    return State::kBetween;
  }

  State ReadBetween(TextCursor& cursor, ReplyParts& parts) {
    cursor.TakeWhile(kJsonSpace);
    const Sight parameter = cursor.Skip(kOpenParameter);
    if (parameter == Sight::kYes) return State::kKey;
    if (parameter == Sight::kMaybe || cursor.Skip(kCloseFunction) == Sight::kMaybe) return state_;
    ExtendParts(kArguments, "}", parts);
    parts.push_back({.kind = ReplyPart::Kind::kCallEnd});
    return State::kDone;
  }

  State ReadKey(TextCursor& cursor, ReplyParts& parts) {
    text_ += cursor.TakeUntil(">");
    if (cursor.Skip(">") != Sight::kYes) return state_;
    key_ = std::exchange(text_, {});
    std::string json = keys_.empty() ? "\"" : ", \"";
    keys_.insert(key_);
    AppendJsonEscaped(key_, json);
    ExtendParts(kArguments, json + (streams() ? "\": \"" : "\": "), parts);
    return State::kBeforeValue;
  }

  State ReadValue(TextCursor& cursor, ReplyParts& parts) {
    Sight end = Sight::kNo;
    while ((end = SightOfEnd(cursor.rest())) == Sight::kNo) {
      text_ += cursor.Take(1);
      text_ += cursor.TakeUntil("\n<");
    }
    std::string json;
    if (streams()) AppendJsonEscaped(std::exchange(text_, {}), json);
    ExtendParts(kArguments, json, parts);
    if (end != Sight::kYes) return state_;
    CloseValue(parts);
    cursor.Skip("\n");
    cursor.Skip(kCloseParameter);
    return State::kBetween;
  }

  void CloseValue(ReplyParts& parts) {
    ExtendParts(kArguments, streams() ? "\"" : JsonOfBareValue(text_, key_, *types_), parts);
    text_.clear();
  }

  // Left to themselves, these models sometimes leave a value's closing tag out.
  [[nodiscard]] Sight SightOfEnd(std::string_view text) const {
    if (guided_) return SightOfValueEnd(text);
    return std::max({SightOfValueEnd(text), SightOfNextCall(text), SightOfNextKey(text)});
  }

  // Whether a new line opens a parameter that the tool has and the call still lacks.
  [[nodiscard]] Sight SightOfNextKey(std::string_view text) const {
    constexpr std::string_view kOpening = "\n<parameter=";
    constexpr size_t kLongestKey = 128;
    if (const Sight sight = SightOf(kOpening, text); sight != Sight::kYes) return sight;
    text = text.substr(kOpening.size(), kLongestKey + 1);
    const size_t end = text.find_first_of("<>\n");
    if (end == std::string_view::npos)
      return text.size() > kLongestKey ? Sight::kNo : Sight::kMaybe;
    const std::string key(text.substr(0, end));
    const bool lacks_it = types_->by_name.contains(key) && !keys_.contains(key);
    return text[end] == '>' && lacks_it ? Sight::kYes : Sight::kNo;
  }

  // Any other value has to be whole before its type is known.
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

std::unique_ptr<CallReader> NewXmlCallReader(const CallableTools& tools, bool guided) {
  return std::make_unique<XmlCallReader>(tools, guided);
}

}  // namespace spillway
