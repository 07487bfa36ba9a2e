#include "engine/text/tokenizer/pipeline/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <optional>
#include <span>

#include "engine/text/interruption.h"
#include "engine/text/tokenizer/pipeline/components.h"
#include "engine/text/tokenizer/pipeline/pcre_regex.h"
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

  // Returns false if `next` does not compose with the starter.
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

  // A mark that does not compose blocks the later marks of its combining class.
  void ComposeMarks() {
    for (auto group = marks_.begin(); group != marks_.end();) {
      std::deque<Character>& marks = group->second;
      while (!marks.empty() && Compose(marks.front())) marks.pop_front();
      group = marks.empty() ? marks_.erase(group) : std::next(group);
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
  std::map<int, std::deque<Character>> marks_;  // those after the starter, by class
};

// Converts to Unicode's NFD, NFC, NFKD or NFKC in linear time.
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

// Each step may multiply the length, so without a bound a short tokenizer.json could fill the
// memory. NFKC makes a text at most 11 times as long.
size_t MaxNormalizedBytes(const TracedText& text) { return (16 * text.size()) + 1024; }

absl::Status NormalizedTextTooLong() {
  return InvalidArgument(
      "the tokenizer's normalizer makes the text far longer; check tokenizer.json");
}

Normalizer::Step NormalFormStep(bool compatibility, bool compose) {
  return [=](TracedText& text) {
    if (std::ranges::any_of(text.str(), IsUtf8Continuation)) {
      text = ToNormalForm(text, compatibility, compose);
    }
    return absl::OkStatus();
  };
}

absl::Status LowercaseStep(TracedText& text) {
  TracedText lowered;
  for (std::string_view rest = text.str(); !rest.empty();) {
    size_t length = 0;
    const auto code_point = static_cast<utf8proc_int32_t>(NextCodePoint(rest, length));
    std::string lower;
    AppendCodePoint(utf8proc_tolower(code_point), lower);
    if (code_point == U'İ') AppendCodePoint(0x307, lower);  // keeps its dot
    lowered.Append(lower, text.OriginOf(rest.substr(0, length)));
    rest.remove_prefix(length);
    AllowInterruption();
  }
  text = std::move(lowered);
  return absl::OkStatus();
}

Normalizer::Step PrependStep(std::string prefix) {
  return [prefix = std::move(prefix)](TracedText& text) {
    TracedText longer(prefix, Origin::kTemplate);
    longer.Append(text);
    if (text.size() > 0) text = std::move(longer);
    return absl::OkStatus();
  };
}

Normalizer::Step StripStep(bool left, bool right) {
  return [=](TracedText& text) {
    std::string_view kept = text.str();
    if (right) kept = TrimRight(kept, IsWhiteSpace);
    if (left) kept = TrimLeft(kept, IsWhiteSpace);
    text = text.Copy(kept);
    return absl::OkStatus();
  };
}

absl::StatusOr<Normalizer::Step> ReplaceStep(absl::StatusOr<PcreRegex> pattern,
                                             std::string content) {
  if (!pattern.ok()) return pattern.status();
  return [pattern = *std::move(pattern), content = std::move(content)](TracedText& text) {
    TracedText replaced;
    absl::Status status = pattern.Partition(text.str(), [&](std::string_view part, bool is_match) {
      is_match ? replaced.Append(content, text.OriginOf(part)) : replaced.Append(text, part);
      return replaced.size() > MaxNormalizedBytes(text) ? NormalizedTextTooLong()
                                                        : absl::OkStatus();
    });
    text = std::move(replaced);
    return status;
  };
}

absl::StatusOr<Normalizer::Step> ReadNormalizerStep(const JsonFields& step) {
  const std::string type = step.String("type").value_or("");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return NormalFormStep(type[2] == 'K', type.back() == 'C');
  }
  if (type == "Lowercase") return LowercaseStep;
  if (type == "Prepend") return PrependStep(step.String("prepend").value_or(""));
  if (type == "Strip") {
    return StripStep(step.Bool("strip_left").value_or(true),
                     step.Bool("strip_right").value_or(true));
  }
  if (type == "StripAccents") return ReplaceStep(PcreRegex::FromRegex(R"(\p{M})"), "");
  if (type == "Replace") {
    return ReplaceStep(PcreRegex::FromJson(step), step.String("content").value_or(""));
  }
  return UnsupportedComponent("normalizer", type);
}

}  // namespace

absl::StatusOr<Normalizer> Normalizer::FromJson(const JsonFields& file) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto steps, ReadComponents(file, "normalizer", "normalizers"));
  Normalizer result;
  for (const JsonFields& step : steps) {
    SPILLWAY_ASSIGN_OR_RETURN(result.steps_.emplace_back(), ReadNormalizerStep(step));
  }
  return result;
}

absl::StatusOr<TracedText> Normalizer::Apply(TracedText text) const {
  const size_t max_bytes = MaxNormalizedBytes(text);
  for (const Step& step : steps_) {
    SPILLWAY_RETURN_IF_ERROR(step(text));
    if (text.size() > max_bytes) return NormalizedTextTooLong();
  }
  return text;
}

}  // namespace spillway
