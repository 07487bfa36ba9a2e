#include "engine/text/tokenizer/pipeline/pre_tokenizer.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

#include "engine/text/text_file.h"
#include "engine/text/tokenizer/bpe/byte_level.h"
#include "engine/text/tokenizer/interruption.h"
#include "engine/text/tokenizer/pipeline/components.h"

namespace spillway {
namespace {

using Word = PreTokenizer::Word;

// The split that a ByteLevel pre-tokenizer implies.
constexpr std::string_view kGpt2Regex =
    R"('(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What becomes of the delimiters.
struct SplitRule {
  bool removes = false;
  bool joins_previous = false;
  bool joins_next = false;
  bool joins_alike = false;

  [[nodiscard]] bool Joins(bool left_is_delimiter, bool right_is_delimiter) const {
    if (left_is_delimiter == right_is_delimiter) return joins_alike;
    return right_is_delimiter ? joins_previous : joins_next;
  }
};

absl::StatusOr<SplitRule> ReadSplitRule(std::string_view behavior) {
  if (behavior == "Isolated") return SplitRule{};
  if (behavior == "Removed") return SplitRule{.removes = true};
  if (behavior == "MergedWithPrevious") return SplitRule{.joins_previous = true};
  if (behavior == "MergedWithNext") return SplitRule{.joins_next = true};
  if (behavior == "Contiguous") return SplitRule{.joins_alike = true};
  return UnsupportedComponent("split behavior", behavior);
}

absl::Status SplitWord(const Pattern& pattern, SplitRule rule, bool invert, Word word,
                       PreTokenizer::Sink sink) {
  std::string_view held = word.text.substr(0, 0);
  bool held_delimiter = false;
  const auto release = [&] {
    if (rule.removes && held_delimiter) return absl::OkStatus();
    return sink({held, word.starts_input && held.data() == word.text.data()});
  };
  const auto visit = [&](std::string_view part, bool is_match) -> absl::Status {
    const bool delimiter = is_match != invert;
    if (rule.Joins(held_delimiter, delimiter)) {
      held = {held.data(), held.size() + part.size()};
    } else {
      SPILLWAY_RETURN_IF_ERROR(release());
      held = part;
    }
    held_delimiter = delimiter;
    return absl::OkStatus();
  };
  SPILLWAY_RETURN_IF_ERROR(pattern.Partition(word.text, visit));
  return release();
}

absl::Status AddPrefixSpace(Word word, PreTokenizer::Sink sink) {
  const std::string spaced = (word.text.starts_with(' ') ? "" : " ") + std::string(word.text);
  return sink({spaced, word.starts_input});
}

absl::Status SpellBytes(Word word, PreTokenizer::Sink sink) {
  std::string spelling;
  AppendByteLevelSpelling(word.text, spelling);
  return sink({spelling, word.starts_input});
}

std::string MarkSpaces(Word word, std::string_view mark, PrependScheme scheme) {
  const bool prepends =
      scheme == PrependScheme::kAlways || (scheme == PrependScheme::kFirst && word.starts_input);
  std::string marked;
  marked.reserve(word.text.size() + mark.size() +
                 (std::ranges::count(word.text, ' ') * (mark.size() - 1)));
  if (prepends && !word.text.starts_with(' ') && !word.text.starts_with(mark)) marked = mark;
  for (const char byte : word.text) {
    AllowInterruption();
    if (byte == ' ') {
      marked += mark;
    } else {
      marked += byte;
    }
  }
  return marked;
}

}  // namespace

absl::StatusOr<PreTokenizer> PreTokenizer::FromJson(const nlohmann::json& pre_tokenizer) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto components, FlattenSequence(pre_tokenizer, "pretokenizers"));
  PreTokenizer result;
  int respellings = 0;
  for (const nlohmann::json* component : components) {
    // Each of these multiplies the text's size.
    const std::string type = TextOf(*component, "type");
    if ((type == "ByteLevel" || type == "Metaspace") && ++respellings > 2) {
      return UnsupportedComponent("repetition of", type);
    }
    SPILLWAY_RETURN_IF_ERROR(result.AddStages(*component));
  }
  return result;
}

absl::Status PreTokenizer::AddStages(const nlohmann::json& component) {
  const std::string type = TextOf(component, "type");
  const std::string behavior = TextOf(component, "behavior", "Isolated");
  if (type == "ByteLevel") return AddByteLevel(component);
  if (type == "Metaspace") return AddMetaspace(component);
  if (type == "Split") {
    return AddSplit(Pattern::FromJson(component.at("pattern")), behavior,
                    FlagOf(component, "invert", false));
  }
  if (type == "Digits") {
    const bool individual = FlagOf(component, "individual_digits", false);
    return AddSplit(Pattern::FromRegex(R"(\p{N})"), individual ? "Isolated" : "Contiguous");
  }
  if (type == "Punctuation") return AddSplit(Pattern::FromRegex(R"([\p{P}$+<=>^`|~])"), behavior);
  if (type == "WhitespaceSplit") return AddSplit(Pattern::FromRegex(R"(\s+)"), "Removed");
  return UnsupportedComponent("pre-tokenizer", type);
}

absl::Status PreTokenizer::AddByteLevel(const nlohmann::json& component) {
  if (FlagOf(component, "add_prefix_space", true)) stages_.emplace_back(AddPrefixSpace);
  if (FlagOf(component, "use_regex", true)) {
    SPILLWAY_RETURN_IF_ERROR(AddSplit(Pattern::FromRegex(kGpt2Regex), "Isolated"));
  }
  stages_.emplace_back(SpellBytes);
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddMetaspace(const nlohmann::json& component) {
  SPILLWAY_ASSIGN_OR_RETURN(const PrependScheme scheme, ReadPrependScheme(component));
  const std::string mark = TextOf(component, "replacement", "▁");
  if (mark.empty() || mark.size() > 4) return UnsupportedComponent("replacement in", "Metaspace");
  stages_.emplace_back([mark, scheme](Word word, Sink sink) {
    return sink({MarkSpaces(word, mark, scheme), word.starts_input});
  });
  if (!FlagOf(component, "split", true)) return absl::OkStatus();
  return AddSplit(Pattern::FromLiteral(mark), "MergedWithNext");
}

absl::Status PreTokenizer::AddSplit(absl::StatusOr<Pattern> pattern, std::string_view behavior,
                                    bool invert) {
  if (!pattern.ok()) return pattern.status();
  SPILLWAY_ASSIGN_OR_RETURN(const SplitRule rule, ReadSplitRule(behavior));
  stages_.emplace_back([pattern = *std::move(pattern), rule, invert](Word word, Sink sink) {
    return SplitWord(pattern, rule, invert, word, sink);
  });
  return absl::OkStatus();
}

absl::Status PreTokenizer::RunFrom(size_t stage, Word word, Sink sink) const {
  if (word.text.empty()) return absl::OkStatus();
  if (stage == stages_.size()) return sink(word);
  return stages_[stage](word, [&](Word part) { return RunFrom(stage + 1, part, sink); });
}

}  // namespace spillway
