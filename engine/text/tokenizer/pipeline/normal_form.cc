#include "engine/text/tokenizer/pipeline/normal_form.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/status.h"
#include "engine/text/tokenizer/interruption.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

// Takes decomposed characters, and writes them out in canonical order. utf8proc's own routine is
// quadratic in a run of marks, and would lose each character's origin.
class NormalFormWriter {
 public:
  NormalFormWriter(bool compose, TracedText& output) : compose_(compose), output_(output) {}

  void Add(utf8proc_int32_t code_point, Origin origin) {
    const Character character = {code_point, origin};
    const int combining_class = utf8proc_get_property(code_point)->combining_class;
    if (combining_class != 0) {
      marks_[combining_class].push_back(character);
      return;
    }
    ComposeMarks();
    if (marks_.empty() && Compose(character)) return;
    WriteHeld();
    starter_ = character;
  }

  void Flush() {
    ComposeMarks();
    WriteHeld();
  }

 private:
  struct Character {
    utf8proc_int32_t code_point : 24;
    Origin origin;
  };

  // False if the starter cannot take `next` into itself.
  bool Compose(Character next) {
    // Some utf8proc releases drop this vowel after a Hangul syllable. It composes with nothing.
    constexpr utf8proc_int32_t kJungseongOYae = 0x11A7;
    if (!compose_ || !starter_ || next.code_point == kJungseongOYae) return false;
    std::array<utf8proc_int32_t, 2> pair = {starter_->code_point, next.code_point};
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    if (utf8proc_normalize_utf32(pair.data(), pair.size(), options) != 1) return false;
    starter_ = {pair[0], next.origin == Origin::kClient ? next.origin : starter_->origin};
    return true;
  }

  // A mark that stays blocks the later ones of its class.
  void ComposeMarks() {
    for (auto alike = marks_.begin(); alike != marks_.end();) {
      std::deque<Character>& marks = alike->second;
      while (!marks.empty() && Compose(marks.front())) marks.pop_front();
      alike = marks.empty() ? marks_.erase(alike) : std::next(alike);
    }
  }

  void WriteHeld() {
    if (starter_) Write(*starter_);
    for (const auto& [combining_class, marks] : marks_) {
      for (const Character mark : marks) Write(mark);
    }
    starter_.reset();
    marks_.clear();
  }

  void Write(Character character) {
    std::string bytes;
    AppendCodePoint(character.code_point, bytes);
    output_.Append(bytes, character.origin);
    AllowInterruption();
  }

  bool compose_;
  TracedText& output_;
  std::optional<Character> starter_;
  std::map<int, std::deque<Character>> marks_;  // that follow it, by combining class
};

}  // namespace

TracedText ToNormalForm(const TracedText& text, bool compatibility, bool compose) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::array<utf8proc_int32_t, 32> parts{};  // the longest decomposition has 18
  TracedText normal;
  normal.Reserve(text.size());
  NormalFormWriter writer(compose, normal);
  for (std::string_view rest = text.str(); !rest.empty();) {
    // ASCII is in every normal form, but its last character may take a mark.
    const auto ascii = std::ranges::find_if(rest, [](unsigned char byte) { return byte >= 0x80; });
    if (const auto length = ascii - rest.begin(); length > 1) {
      writer.Flush();
      normal.Append(text, rest.substr(0, length - 1));
      rest.remove_prefix(length - 1);
    }
    size_t length = 0;
    const auto code_point = static_cast<utf8proc_int32_t>(NextCodePoint(rest, length));
    const utf8proc_ssize_t count =
        utf8proc_decompose_char(code_point, parts.data(), parts.size(), options, nullptr);
    SPILLWAY_CHECK(count >= 0 && count <= std::ssize(parts));
    const Origin origin = text.OriginOf(rest.substr(0, length));
    for (const utf8proc_int32_t part : std::span(parts).first(count)) writer.Add(part, origin);
    rest.remove_prefix(length);
  }
  writer.Flush();
  return normal;
}

}  // namespace spillway
