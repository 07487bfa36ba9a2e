#include "engine/text/grammar/key_lexer.h"

#include <charconv>
#include <string_view>

#include "engine/text/utf8.h"

namespace spillway {
namespace {

// Returns whether `byte` completes the tag. `seen` counts the bytes of it that have matched so far.
bool Completes(char byte, std::string_view tag, size_t& seen) {
  seen = byte == tag[seen] ? seen + 1 : byte == '<' ? 1 : 0;
  if (seen < tag.size()) return false;
  seen = 0;
  return true;
}

}  // namespace

KeyLexer::Event KeyLexer::Take(char byte) {
  if (in_xml_value_ && Completes(byte, "</parameter>", tag_seen_)) {
    const int call = call_;
    Restart();
    call_ = call;
    return Event::kXmlValueEnded;
  }
  if (xml_calls_ && call_ == 0 && open_.empty() && state_ != State::kString &&
      Completes(byte, "<function=", tag_seen_)) {
    call_ = ++objects_;
  }
  if (state_ == State::kTag) return TakeInTag(byte);
  if (state_ != State::kKey && state_ != State::kString) {
    TakeBetween(byte);
  } else if (in_escape() || byte == '\\') {
    TakeEscaped(byte);
  } else if (byte == '"') {
    const bool was_key = state_ == State::kKey;
    state_ = State::kBetween;
    if (was_key) return Event::kKeyEnded;
  } else if (state_ == State::kKey) {
    key_.text += byte;
  }
  return Event::kNone;
}

void KeyLexer::Restart() {
  state_ = State::kBetween;
  open_.clear();
  escape_.clear();
  call_ = 0;
  in_xml_value_ = false;
}

void KeyLexer::TakeBetween(char byte) {
  if (byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t') return;
  const bool key_is_due = state_ != State::kBetween;
  state_ = State::kBetween;
  if (byte == '"') {
    state_ = key_is_due ? State::kKey : State::kString;
  } else if (byte == '{' || byte == '[') {
    open_.push_back(byte == '{' ? ++objects_ : 0);
  } else if ((byte == '}' || byte == ']') && !open_.empty()) {
    open_.pop_back();
  } else if (byte == '<' && call_ != 0 && !in_xml_value_) {
    state_ = State::kTag;
    key_ = {.object = call_, .text = "<"};
  }
  if ((byte == '{' || byte == ',') && !open_.empty() && open_.back() != 0) {
    state_ = byte == '{' ? State::kAfterBrace : State::kAfterComma;
    key_.object = open_.back();
    key_.text.clear();
  }
}

void KeyLexer::TakeEscaped(char byte) {
  escape_ += byte;
  const auto unit = [&](size_t at) {
    uint32_t value = 0;
    std::from_chars(&escape_[at], &escape_[at] + 4, value, 16);
    return value;
  };
  char32_t point = 0;
  if (escape_.size() == 2 && byte != 'u') {
    const size_t letter = std::string_view("bfnrt").find(byte);
    point = static_cast<uint8_t>(letter == std::string_view::npos ? byte : "\b\f\n\r\t"[letter]);
  } else if (escape_.size() == 6 && !IsHighSurrogate(unit(2))) {
    point = unit(2);
  } else if (escape_.size() == 12) {
    point = JoinSurrogates(unit(2), unit(8));
  } else {
    return;
  }
  escape_.clear();
  if (state_ == State::kKey) AppendCodePoint(point, key_.text);
}

KeyLexer::Event KeyLexer::TakeInTag(char byte) {
  if (byte != '>') {
    key_.text += byte;
    return Event::kNone;
  }
  state_ = State::kBetween;
  if (key_.text == "</function") call_ = 0;
  in_xml_value_ = key_.text.starts_with("<parameter=");
  return in_xml_value_ ? Event::kKeyEnded : Event::kNone;
}

}  // namespace spillway
