#include "engine/text/bpe/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <span>

#include "engine/text/bpe/components.h"
#include "engine/text/bpe/pattern.h"
#include "engine/text/text_file.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

// Steps multiply, so a short file could otherwise fill the memory. NFKC grows a text 11 times at
// most.
size_t MostNormalizedBytes(std::string_view text) { return (16 * text.size()) + 1024; }

absl::Status OvergrownText() {
  return InvalidArgument(
      "the tokenizer's normalizer makes the text far longer; check tokenizer.json");
}

CodePoints Decompose(std::string_view text, bool compatibility) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::array<utf8proc_int32_t, 32> parts{};  // the longest decomposition has 18
  CodePoints decomposed;
  decomposed.reserve(text.size());
  for (size_t position = 0; position < text.size();) {
    const auto code_point = static_cast<utf8proc_int32_t>(NextCodePoint(text, position));
    const utf8proc_ssize_t count =
        utf8proc_decompose_char(code_point, parts.data(), parts.size(), options, nullptr);
    SPILLWAY_CHECK(count >= 0 && count <= std::ssize(parts));
    decomposed.insert(decomposed.end(), parts.begin(), parts.begin() + count);
  }
  return decomposed;
}

// utf8proc's own reordering is quadratic in a run of marks.
void SortCombiningMarks(CodePoints& code_points) {
  const auto rank = [](utf8proc_int32_t c) { return utf8proc_get_property(c)->combining_class; };
  for (auto run = code_points.begin(); run != code_points.end();) {
    const auto end = std::find_if(run, code_points.end(), [&](auto c) { return rank(c) == 0; });
    if (end - run > 1)
      std::stable_sort(run, end, [&](auto a, auto b) { return rank(a) < rank(b); });
    run = end == code_points.end() ? end : end + 1;
  }
}

void AppendNormalForm(std::span<utf8proc_int32_t> rest, bool compose, std::string& text) {
  // Some utf8proc releases drop this vowel after a Hangul syllable. It composes with nothing, so
  // the text can be cut before it.
  constexpr utf8proc_int32_t kJungseongOYae = 0x11A7;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  while (!rest.empty()) {
    const auto length = std::find(rest.begin() + 1, rest.end(), kJungseongOYae) - rest.begin();
    const auto kept = compose ? utf8proc_normalize_utf32(rest.data(), length, options) : length;
    for (const utf8proc_int32_t code_point : rest.first(kept)) AppendCodePoint(code_point, text);
    rest = rest.subspan(length);
  }
}

Normalizer::Step NormalFormStep(bool compatibility, bool compose) {
  return [=](std::string& text) {
    if (std::ranges::any_of(text, IsUtf8Continuation)) {
      CodePoints code_points = Decompose(text, compatibility);
      SortCombiningMarks(code_points);
      text.clear();
      AppendNormalForm(code_points, compose, text);
    }
    return absl::OkStatus();
  };
}

absl::Status LowercaseStep(std::string& text) {
  std::string lowered;
  for (size_t position = 0; position < text.size();) {
    const auto code_point = static_cast<utf8proc_int32_t>(NextCodePoint(text, position));
    AppendCodePoint(utf8proc_tolower(code_point), lowered);
    if (code_point == U'İ') AppendCodePoint(0x307, lowered);  // keeps its dot
  }
  text = std::move(lowered);
  return absl::OkStatus();
}

Normalizer::Step PrependStep(std::string prefix) {
  return [prefix = std::move(prefix)](std::string& text) {
    if (!text.empty()) text.insert(0, prefix);
    return absl::OkStatus();
  };
}

Normalizer::Step StripStep(bool left, bool right) {
  return [=](std::string& text) {
    if (right) text.resize(TrimRight(text, IsWhiteSpace).size());
    if (left) text.erase(0, text.size() - TrimLeft(text, IsWhiteSpace).size());
    return absl::OkStatus();
  };
}

absl::StatusOr<Normalizer::Step> ReplaceStep(absl::StatusOr<Pattern> pattern, std::string content) {
  if (!pattern.ok()) return pattern.status();
  return [pattern = *std::move(pattern), content = std::move(content)](std::string& text) {
    const size_t most = MostNormalizedBytes(text);
    std::string replaced;
    absl::Status status = pattern.Partition(text, [&](std::string_view part, bool is_match) {
      if (replaced.size() <= most) replaced += is_match ? content : part;
    });
    text = std::move(replaced);
    return text.size() > most ? OvergrownText() : status;
  };
}

absl::StatusOr<Normalizer::Step> ReadNormalizerStep(const nlohmann::json& step) {
  const std::string type = TextOf(step, "type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return NormalFormStep(type[2] == 'K', type.back() == 'C');
  }
  if (type == "Lowercase") return LowercaseStep;
  if (type == "Prepend") return PrependStep(TextOf(step, "prepend"));
  if (type == "Strip") {
    return StripStep(FlagOf(step, "strip_left", true), FlagOf(step, "strip_right", true));
  }
  if (type == "StripAccents") return ReplaceStep(Pattern::FromRegex(R"(\p{M})"), "");
  if (type == "Replace") {
    return ReplaceStep(Pattern::FromJson(step.at("pattern")), TextOf(step, "content"));
  }
  return UnsupportedComponent("normalizer", type);
}

}  // namespace

absl::StatusOr<Normalizer> Normalizer::FromJson(const nlohmann::json& normalizer) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto steps, FlattenSequence(normalizer, "normalizers"));
  Normalizer result;
  for (const nlohmann::json* step : steps) {
    SPILLWAY_ASSIGN_OR_RETURN(result.steps_.emplace_back(), ReadNormalizerStep(*step));
  }
  return result;
}

absl::StatusOr<std::string> Normalizer::Apply(std::string_view text) const {
  std::string normalized(text);
  for (const Step& step : steps_) {
    SPILLWAY_RETURN_IF_ERROR(step(normalized));
    if (normalized.size() > MostNormalizedBytes(text)) return OvergrownText();
  }
  return normalized;
}

}  // namespace spillway
