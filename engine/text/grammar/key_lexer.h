#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace spillway {

// A key, with its escapes undone, and the number of the object that has it.
struct ObjectKey {
  int object = 0;
  std::string text;

  auto operator<=>(const ObjectKey&) const = default;
};

// Finds the keys in a reply that a grammar holds to JSON or to calls in XML. A call in XML counts
// as an object, and its tags as keys. It is cheap to copy, so as to try a token out.
class KeyLexer {
 public:
  enum class Event : uint8_t { kNone, kKeyEnded, kXmlValueEnded };

  explicit KeyLexer(bool xml_calls) : xml_calls_(xml_calls) {}

  Event Take(char byte);
  // Forgets what was open, since it has proved to be free text.
  void Restart();

  // After a comma in an object, or inside a key.
  [[nodiscard]] bool awaits_key() const { return state_ == State::kAfterComma || in_key(); }
  [[nodiscard]] bool in_key() const { return state_ == State::kKey || state_ == State::kTag; }
  [[nodiscard]] bool in_escape() const { return !escape_.empty(); }
  [[nodiscard]] bool in_xml_value() const { return in_xml_value_; }
  // As much as there is of the key that is awaited, or the one that has just ended.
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
  size_t tag_seen_ = 0;  // bytes of the tag that opens a call, or of the one that closes a value
};

}  // namespace spillway
