#include "engine/text/tokenizer/pipeline/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/text/text_file.h"
#include "engine/text/tokenizer/interruption.h"
#include "engine/text/tokenizer/pipeline/components.h"
#include "engine/text/tokenizer/pipeline/normal_form.h"
#include "engine/text/tokenizer/pipeline/pattern.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

// Steps multiply, so a short file could otherwise fill the memory. NFKC grows a text 11 times at
// most.
size_t MostNormalizedBytes(const TracedText& text) { return (16 * text.size()) + 1024; }

absl::Status OvergrownText() {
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

absl::StatusOr<Normalizer::Step> ReplaceStep(absl::StatusOr<Pattern> pattern, std::string content) {
  if (!pattern.ok()) return pattern.status();
  return [pattern = *std::move(pattern), content = std::move(content)](TracedText& text) {
    TracedText replaced;
    absl::Status status = pattern.Partition(text.str(), [&](std::string_view part, bool is_match) {
      is_match ? replaced.Append(content, text.OriginOf(part)) : replaced.Append(text, part);
      return replaced.size() > MostNormalizedBytes(text) ? OvergrownText() : absl::OkStatus();
    });
    text = std::move(replaced);
    return status;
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

absl::StatusOr<TracedText> Normalizer::Apply(TracedText text) const {
  const size_t most = MostNormalizedBytes(text);
  for (const Step& step : steps_) {
    SPILLWAY_RETURN_IF_ERROR(step(text));
    if (text.size() > most) return OvergrownText();
  }
  return text;
}

}  // namespace spillway
