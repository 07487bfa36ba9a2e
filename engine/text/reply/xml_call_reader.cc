#include <algorithm>
#include <utility>

#include "engine/text/reply/call_reader.h"
#include "engine/text/reply/json_text.h"

namespace spillway {
namespace {

constexpr std::string_view kOpenParameter = "<parameter=";
constexpr std::string_view kCloseParameter = "</parameter>";
constexpr std::string_view kCloseFunction = "</function>";

// Nothing is escaped in a value, so its closing tag counts only where the call goes on after it.
Sight SightOfValueEnd(std::string_view text) {
  constexpr size_t kLongestGap = 32;  // bounds the text that is looked at again
  if (text.starts_with('\n')) text.remove_prefix(1);
  if (const Sight tag = SightOf(kCloseParameter, text); tag != Sight::kYes) return tag;
  text.remove_prefix(kCloseParameter.size());
  const std::string_view gap = text.substr(0, kLongestGap);
  text.remove_prefix(std::min(gap.size(), gap.find_first_not_of(kJsonSpace)));
  return std::max({SightOf(kOpenParameter, text), SightOf(kCloseFunction, text),
                   SightOf("</tool_call>", text)});
}

class XmlCallReader final : public CallReader {
 public:
  explicit XmlCallReader(const CallableTools& tools) : tools_(tools) {}

  bool Read(TextCursor& cursor, ReplyParts& parts) override {
    while (state_ != State::kDone) {
      const State next = Step(cursor, parts);
      if (next == state_) return false;
      state_ = next;
    }
    return true;
  }

  void Finish(TextCursor& /*cursor*/, ReplyParts& parts) override {
    if (state_ == State::kValue && !streams()) ExtendParts(kArguments, text_, parts);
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
    const auto type = types_->find(text_);
    admitted_ = type == types_->end() ? kAnyJsonKind : type->second;
    std::string json = std::exchange(has_parameters_, true) ? ", \"" : "\"";
    AppendJsonEscaped(std::exchange(text_, {}), json);
    ExtendParts(kArguments, json + (streams() ? "\": \"" : "\": "), parts);
    return State::kBeforeValue;
  }

  State ReadValue(TextCursor& cursor, ReplyParts& parts) {
    Sight end = Sight::kNo;
    while ((end = SightOfValueEnd(cursor.rest())) == Sight::kNo) {
      text_ += cursor.Take(1);
      text_ += cursor.TakeUntil("\n<");
    }
    std::string json;
    if (streams()) AppendJsonEscaped(std::exchange(text_, {}), json);
    if (end == Sight::kYes) {
      json += streams() ? "\"" : JsonOfBareValue(std::exchange(text_, {}), admitted_);
      cursor.Skip("\n");
      cursor.Skip(kCloseParameter);
    }
    ExtendParts(kArguments, json, parts);
    return end == Sight::kYes ? State::kBetween : state_;
  }

  // Any other value has to be whole before its type is known.
  [[nodiscard]] bool streams() const { return admitted_ == kJsonString; }

  const CallableTools& tools_;
  const ParameterTypes* types_ = nullptr;
  State state_ = State::kName;
  std::string text_;  // of the name, key or value being read
  JsonKinds admitted_ = kAnyJsonKind;
  bool has_parameters_ = false;
};

}  // namespace

std::unique_ptr<CallReader> NewXmlCallReader(const CallableTools& tools) {
  return std::make_unique<XmlCallReader>(tools);
}

}  // namespace spillway
