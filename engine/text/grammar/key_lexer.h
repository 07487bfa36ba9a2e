#pragma once

// A streaming lexer that finds the object keys in a reply, so that UniqueKeys can prevent repeats.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace spillway {

// A key with its escapes decoded, and the serial number of its object.
struct ObjectKey {
  int object = 0;
  std::string text;

  auto operator<=>(const ObjectKey&) const = default;
};

// It expects valid JSON or XML tool calls, since a grammar constrains the reply. An XML call counts
// as an object, and its tags as keys. The lexer is cheap to copy, for trying out a token.
class KeyLexer {
 public:
  enum class Event : uint8_t { kNone, kKeyEnded, kXmlValueEnded };

  explicit KeyLexer(bool xml_calls) : xml_calls_(xml_calls) {}

  Event Take(char byte);
  // Forgets the open objects and strings, when they have turned out to be free text.
  void Restart();

  // Whether the position is after a comma in an object, or inside a key.
  [[nodiscard]] bool awaits_key() const { return state_ == State::kAfterComma || in_key(); }
  [[nodiscard]] bool in_key() const { return state_ == State::kKey || state_ == State::kTag; }
  [[nodiscard]] bool in_escape() const { return !escape_.empty(); }
  [[nodiscard]] bool in_xml_value() const { return in_xml_value_; }
  // The part of the current key that has been read, or the key that has just ended.
  [[nodiscard]] const ObjectKey& key() const { return key_; }

 private:
  enum class State : uint8_t { kBetween, kAfterBrace, kAfterComma, kKey, kString, kTag };

  void TakeBetween(char byte);
  void TakeEscaped(char byte);
  Event TakeInTag(char byte);

  bool xml_calls_;
  State state_ = State::kBetween;
  std::vector<int> open_;  // the numbers of objects, and 0 for an array
  int objects_ = 0;
  ObjectKey key_;
  std::string escape_;
  int call_ = 0;  // the number of the open call in XML
  bool in_xml_value_ = false;
  size_t tag_seen_ = 0;  // the matched bytes of "<function=" or "</parameter>"
};

}  // namespace spillway
