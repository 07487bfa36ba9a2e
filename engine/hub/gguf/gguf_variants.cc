#include "engine/hub/gguf/gguf_variants.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/message_text.h"
#include "base/status.h"
#include "engine/checkpoint/gguf/gguf_names.h"

namespace spillway {
namespace {

constexpr std::string_view kUnslothDynamic = "UD-";

std::string InCapitals(std::string_view text) { return absl::AsciiStrToUpper(std::string(text)); }

std::string_view WithoutFolders(std::string_view name) { return name.substr(name.rfind('/') + 1); }

// An underscore continues a word, so that Q4_K is no word of Q4_K_M.
bool ContinuesWord(char letter) { return absl::ascii_isalnum(letter) || letter == '_'; }

bool HasWholeWords(std::string_view text, std::string_view words) {
  for (size_t at = text.find(words); at != std::string_view::npos; at = text.find(words, at + 1)) {
    const size_t end = at + words.size();
    if ((at == 0 || !ContinuesWord(text[at - 1])) &&
        (end == text.size() || !ContinuesWord(text[end]))) {
      return true;
    }
  }
  return false;
}

// Takes the last label, since a model's own name may hold one too. `name` is in capitals.
std::string LabelIn(std::string_view name) {
  std::string_view label;
  for (size_t at = 0; at < name.size(); ++at) {
    if (at > 0 && absl::ascii_isalnum(name[at - 1])) continue;
    if (NominalBits(name.substr(at)) == 0) continue;
    const size_t start = at;
    if (name.substr(at).starts_with(kUnslothDynamic)) at += kUnslothDynamic.size();
    while (at < name.size() && ContinuesWord(name[at])) ++at;
    label = name.substr(start, at - start);
  }
  return std::string(label);
}

// A model that includes its draft head may have MTP in its name too, but before the label.
bool NamesDraft(const std::string& name, const std::string& label, const std::string& repo) {
  const std::string_view file = WithoutFolders(name);
  return std::ranges::any_of(
      std::array<std::string, 4>{"MTP", "DRAFT", "EAGLE3", "DFLASH"}, [&](const std::string& word) {
        if (file.starts_with(word + "-") || name.starts_with(word + "/")) return true;
        if (HasWholeWords(repo, word)) return false;
        return word == "MTP" ? file.ends_with(label + "-MTP") : HasWholeWords(name, word);
      });
}

// Returns how closely the tag, in capitals, matches: 0 is best.
std::optional<int> MatchOfTag(const GgufVariant& variant, const std::string& tag) {
  const std::string name = InCapitals(variant.name);
  const auto names_file = [&](const auto& shorten) {
    const auto is_tag = [&](const std::string& file) { return shorten(InCapitals(file)) == tag; };
    return is_tag(name) || std::ranges::any_of(variant.files, is_tag);
  };
  if (names_file([](const std::string& file) { return file; })) return 0;
  if (!variant.draft && variant.label == tag) return 1;
  if (names_file([](const std::string& file) { return std::string(WithoutFolders(file)); })) {
    return 1;
  }
  if (variant.draft) return std::nullopt;
  if (variant.label == std::string(kUnslothDynamic) + tag) return 2;
  // BF16 must not select "Model-BF16-Q4_K_M".
  return LabelIn(tag) != tag && HasWholeWords(name, tag) ? std::optional(3) : std::nullopt;
}

// Returns the best matches, and of one name only the copy that is nearest to hand.
std::vector<const GgufVariant*> MatchesOfTag(std::span<const GgufVariant> variants,
                                             std::string_view tag) {
  const std::string capitals = InCapitals(tag);
  std::map<int, std::map<std::string_view, const GgufVariant*>> matches;
  const auto merit = [](const GgufVariant& copy) {
    return std::tuple(copy.cached, copy.whole, copy.files.size() == 1);
  };
  for (const GgufVariant& variant : variants) {
    const std::optional<int> match = MatchOfTag(variant, capitals);
    if (!match) continue;
    const GgufVariant*& kept = matches[*match][variant.name];
    if (kept == nullptr || merit(variant) > merit(*kept)) kept = &variant;
  }
  std::vector<const GgufVariant*> best;
  if (matches.empty()) return best;
  for (const auto& [name, variant] : matches.begin()->second) best.push_back(variant);
  return best;
}

}  // namespace

int NominalBits(std::string_view label) {
  constexpr auto kFloats = std::to_array<std::pair<std::string_view, int>>({{"MXFP4", 4},
                                                                            {"NVFP4", 4},
                                                                            {"F8", 8},
                                                                            {"FP8", 8},
                                                                            {"BF16", 16},
                                                                            {"F16", 16},
                                                                            {"FP16", 16},
                                                                            {"F32", 32},
                                                                            {"FP32", 32}});
  if (label.starts_with(kUnslothDynamic)) label.remove_prefix(kUnslothDynamic.size());
  const auto ends_at = [&](size_t at) {
    return at == label.size() || !absl::ascii_isalnum(label[at]);
  };
  for (const auto& [start, bits] : kFloats) {
    if (label.starts_with(start) && ends_at(start.size())) return bits;
  }
  if (label.starts_with("IQ") || label.starts_with("TQ")) label.remove_prefix(1);
  const bool numbered = label.size() >= 2 && label[0] == 'Q' && label[1] >= '1' && label[1] <= '8';
  return numbered && ends_at(2) ? label[1] - '0' : 0;
}

std::vector<GgufVariant> ListGgufVariants(const Listing& listing, std::string_view repo_name) {
  std::map<std::pair<std::string, int>, GgufVariant> found;  // by name and number of parts
  for (const auto& [file, listed] : listing) {
    if (!NamesGgufModel(file)) continue;
    const std::optional<GgufPartName> part = ParseGgufPartName(file);
    const std::string name = part ? part->stem : file.substr(0, file.rfind('.'));
    GgufVariant& variant = found[{name, part ? part->count : 0}];
    variant.name = name;
    variant.files.push_back(file);
    variant.bytes += listed.size;
    variant.whole = !part || std::ssize(variant.files) == part->count;
  }
  std::vector<GgufVariant> variants;
  for (auto& [key, variant] : found) {
    const std::string name = InCapitals(variant.name);
    variant.label = LabelIn(name);
    if (variant.label.empty() && name.find("IMATRIX") != std::string::npos) continue;
    variant.draft = NamesDraft(name, variant.label, InCapitals(repo_name));
    variants.push_back(std::move(variant));
  }
  std::ranges::stable_sort(variants, {}, &GgufVariant::bytes);
  return variants;
}

absl::StatusOr<const GgufVariant*> FindTaggedVariant(std::span<const GgufVariant> variants,
                                                     std::string_view tag) {
  const std::vector<const GgufVariant*> matches = MatchesOfTag(variants, tag);
  if (matches.empty()) {
    const std::string tags = ListTags(variants);
    if (tags.empty())
      return InvalidArgument("the repository has no GGUF model; drop :{}", Excerpt(tag));
    return InvalidArgument("the repository has no {}; use one of {}", Excerpt(tag), tags);
  }
  if (matches.size() > 1) {
    std::vector<std::string> names;
    names.reserve(matches.size());
    for (const GgufVariant* match : matches) names.push_back(Excerpt(match->name));
    return InvalidArgument("{} matches {} files; give one as the tag: {}", Excerpt(tag),
                           names.size(), ListExamples(names));
  }
  if (!matches.front()->whole) {
    return InvalidArgument("the repository lacks a part of {}; use another tag",
                           Excerpt(matches.front()->name));
  }
  return matches.front();
}

std::string TagOfVariant(std::span<const GgufVariant> variants, const GgufVariant& variant) {
  const auto shares_label = [&](const GgufVariant& other) {
    return !other.draft && other.label == variant.label && other.name != variant.name;
  };
  const bool telling = !variant.label.empty() && std::ranges::none_of(variants, shares_label);
  return Excerpt(telling ? variant.label : variant.name);
}

std::string ListTags(std::span<const GgufVariant> variants) {
  constexpr size_t kMostTags = 40;
  std::vector<std::string> tags;
  for (const GgufVariant& variant : variants) {
    if (variant.draft || !variant.whole) continue;
    if (tags.size() == kMostTags) return absl::StrJoin(tags, ", ") + ", ...";
    std::string tag = TagOfVariant(variants, variant);
    if (std::ranges::find(tags, tag) == tags.end()) tags.push_back(std::move(tag));
  }
  return absl::StrJoin(tags, ", ");
}

}  // namespace spillway
