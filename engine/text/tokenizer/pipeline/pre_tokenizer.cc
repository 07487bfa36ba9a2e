#include "engine/text/tokenizer/pipeline/pre_tokenizer.h"

#include <algorithm>
#include <string>

#include "engine/text/interruption.h"
#include "engine/text/tokenizer/bpe/byte_level.h"
#include "engine/text/tokenizer/pipeline/components.h"

namespace spillway {
namespace {

using Word = PreTokenizer::Word;

// The split that a ByteLevel pre-tokenizer implies.
constexpr std::string_view kGpt2Regex =
    R"('(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// The "behavior" of a split, which says what happens to the delimiters.
struct SplitRule {
  bool removes = false;
  bool joins_previous = false;
  bool joins_next = false;
  bool joins_contiguous = false;

  [[nodiscard]] bool Joins(bool left_is_delimiter, bool right_is_delimiter) const {
    if (left_is_delimiter == right_is_delimiter) return joins_contiguous;
    return right_is_delimiter ? joins_previous : joins_next;
  }
};

absl::StatusOr<SplitRule> ReadSplitRule(std::string_view behavior) {
  if (behavior == "Isolated") return SplitRule{};
  if (behavior == "Removed") return SplitRule{.removes = true};
  if (behavior == "MergedWithPrevious") return SplitRule{.joins_previous = true};
  if (behavior == "MergedWithNext") return SplitRule{.joins_next = true};
  if (behavior == "Contiguous") return SplitRule{.joins_contiguous = true};
  return UnsupportedComponent("split behavior", behavior);
}

absl::Status SplitWord(const PcreRegex& pattern, SplitRule rule, bool invert, Word word,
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

absl::StatusOr<PreTokenizer> PreTokenizer::FromJson(const JsonFields& file) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto components,
                            ReadComponents(file, "pre_tokenizer", "pretokenizers"));
  PreTokenizer result;
  int expanding_steps = 0;
  for (const JsonFields& component : components) {
    // Each ByteLevel or Metaspace step may multiply the text's size, so their number is limited.
    const std::string type = component.String("type").value_or("");
    if ((type == "ByteLevel" || type == "Metaspace") && ++expanding_steps > 2) {
      return UnsupportedComponent("repetition of", type);
    }
    SPILLWAY_RETURN_IF_ERROR(result.AddStages(component));
  }
  return result;
}

absl::Status PreTokenizer::AddStages(const JsonFields& component) {
  const std::string type = component.String("type").value_or("");
  const std::string behavior = component.String("behavior").value_or("Isolated");
  if (type == "ByteLevel") return AddByteLevel(component);
  if (type == "Metaspace") return AddMetaspace(component);
  if (type == "Split") {
    return AddSplit(PcreRegex::FromJson(component), behavior,
                    component.Bool("invert").value_or(false));
  }
  if (type == "Digits") {
    const bool individual = component.Bool("individual_digits").value_or(false);
    return AddSplit(PcreRegex::FromRegex(R"(\p{N})"), individual ? "Isolated" : "Contiguous");
  }
  if (type == "Punctuation") return AddSplit(PcreRegex::FromRegex(R"([\p{P}$+<=>^`|~])"), behavior);
  if (type == "WhitespaceSplit") return AddSplit(PcreRegex::FromRegex(R"(\s+)"), "Removed");
  return UnsupportedComponent("pre-tokenizer", type);
}

absl::Status PreTokenizer::AddByteLevel(const JsonFields& component) {
  if (component.Bool("add_prefix_space").value_or(true)) stages_.emplace_back(AddPrefixSpace);
  if (component.Bool("use_regex").value_or(true)) {
    SPILLWAY_RETURN_IF_ERROR(AddSplit(PcreRegex::FromRegex(kGpt2Regex), "Isolated"));
  }
  stages_.emplace_back(SpellBytes);
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddMetaspace(const JsonFields& component) {
  SPILLWAY_ASSIGN_OR_RETURN(const PrependScheme scheme, ReadPrependScheme(component));
  const std::string mark = component.String("replacement").value_or("▁");
  if (mark.empty() || mark.size() > 4) return UnsupportedComponent("replacement in", "Metaspace");
  stages_.emplace_back([mark, scheme](Word word, Sink sink) {
    return sink({MarkSpaces(word, mark, scheme), word.starts_input});
  });
  if (!component.Bool("split").value_or(true)) return absl::OkStatus();
  return AddSplit(PcreRegex::FromLiteral(mark), "MergedWithNext");
}

absl::Status PreTokenizer::AddSplit(absl::StatusOr<PcreRegex> pattern, std::string_view behavior,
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
