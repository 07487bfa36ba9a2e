#include "engine/hub/selection.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "base/json_fields.h"
#include "base/status.h"
#include "engine/checkpoint/weights_names.h"
#include "engine/hub/names.h"

namespace spillway {
namespace {

constexpr std::array kMetadataNames = {
    "config.json",        "generation_config.json",   "quantize_config.json",
    "quant_config.json",  "quantization_config.json", "tokenizer.json",
    "added_tokens.json",  "tokenizer_config.json",    "special_tokens_map.json",
    "chat_template.json", "chat_template.jinja",      "hf_quant_config.json"};
// tokenizer.json repeats all that these hold.
constexpr std::array kOlderTokenizerNames = {"tokenizer.model", "vocab.json", "merges.txt"};

// A set of weights is one file, or shards such as <stem>-00001-of-00002.safetensors.
struct WeightSet {
  std::vector<std::string> shards;
  size_t shard_count = 0;  // as their names state it
};

// Cuts "-00001-of-00002" off `stem` and returns the count, or returns 0.
size_t CutShardNumber(std::string& stem) {
  const size_t of = stem.rfind("-of-");
  size_t count = 0;
  if (of == std::string::npos || of == 0 || !absl::SimpleAtoi(stem.substr(of + 4), &count)) {
    return 0;
  }
  stem.resize(std::min(stem.rfind('-', of - 1), of));
  return count;
}

// The key is the name that the set would have as one file.
std::map<std::string, WeightSet> FindWeightSets(const Listing& listing, bool safetensors) {
  std::map<std::string, WeightSet> sets;
  for (const auto& [name, file] : listing) {
    // Meta's and Mistral's own layout has other tensor names.
    if (name.find('/') != std::string::npos || name.starts_with("consolidated")) continue;
    const std::string suffix(ContainerSuffixOf(name));
    if (!NamesModelWeights(name) || (suffix == ".safetensors") != safetensors) continue;
    if (name.ends_with(kShardIndexSuffix)) {
      sets.try_emplace(name.substr(0, name.size() - kShardIndexSuffix.size()));
      continue;
    }
    std::string stem = name.substr(0, name.size() - suffix.size());
    const size_t count = CutShardNumber(stem);
    sets[stem + suffix].shards.push_back(name);
    sets[stem + suffix].shard_count = count;
  }
  return sets;
}

// Quantizers often copy the dense model's index without its shards. A set that is only an index
// counts if there is nothing else, since its shards may lie in a folder.
std::map<std::string, WeightSet> FindBestWeightSets(const Listing& listing) {
  const auto is_bare_index = [](const auto& set) { return set.second.shards.empty(); };
  for (const bool takes_bare_index : {false, true}) {
    for (const bool safetensors : {true, false}) {
      std::map<std::string, WeightSet> sets = FindWeightSets(listing, safetensors);
      // Shards named otherwise than their index each look like a set.
      const bool several = sets.size() - std::ranges::count_if(sets, is_bare_index) > 1;
      if (!takes_bare_index && !several) std::erase_if(sets, is_bare_index);
      if (!sets.empty()) return sets;
    }
  }
  return {};
}

absl::StatusOr<std::string> ChooseSet(const std::map<std::string, WeightSet>& sets,
                                      const Listing& listing, const ListedFileReader& read) {
  if (sets.empty()) {
    return InvalidArgument(
        "the repository has no safetensors or torch weights, and no GGUF file; use another one");
  }
  for (const char* usual : {"model.safetensors", "pytorch_model.bin"}) {
    if (sets.contains(usual)) return std::string(usual);
  }
  if (sets.size() == 1) return sets.begin()->first;
  if (listing.contains("quantize_config.json")) {
    SPILLWAY_ASSIGN_OR_RETURN(const std::string config, read("quantize_config.json"));
    const nlohmann::json settings =
        nlohmann::json::parse(config, nullptr, /*allow_exceptions=*/false);
    const std::string stem = JsonFields(settings).String("model_file_base_name").value_or("");
    for (const std::string_view suffix : kContainerSuffixes) {
      if (std::string name = stem + std::string(suffix); sets.contains(name)) return name;
    }
  }
  return InvalidArgument(
      "the repository has {} sets of weights, such as {} and {}; download one, and pass it as "
      "--model with this repository as --base",
      sets.size(), sets.begin()->first, sets.rbegin()->first);
}

absl::StatusOr<std::vector<std::string>> ShardsOfIndex(std::string_view text,
                                                       const Listing& listing) {
  const nlohmann::json index = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const JsonFields fields(index);
  const nlohmann::json& weight_map = fields.Value("weight_map");
  if (!weight_map.is_object() || weight_map.empty()) {
    return InvalidArgument("the shard index has no weight_map; use another repository");
  }
  std::set<std::string> shards;
  for (const nlohmann::json& value : weight_map) {
    const std::string name = value.is_string() ? value.get<std::string>() : "";
    if (!listing.contains(name)) {
      return InvalidArgument(
          "the shard index names \"{}\", which {}; use another repository",
          absl::CHexEscape(name.substr(0, 100)),
          IsSafeRelativePath(name) ? "the repository lacks" : "lies outside the model's folder");
    }
    shards.insert(name);
  }
  return std::vector(shards.begin(), shards.end());
}

}  // namespace

std::vector<std::string> SelectMetadata(const Listing& listing) {
  const bool needs_older_tokenizer = !listing.contains("tokenizer.json");
  std::vector<std::string> names;
  for (const auto& [name, file] : listing) {
    if (std::ranges::count(kMetadataNames, name) > 0 ||
        (needs_older_tokenizer && std::ranges::count(kOlderTokenizerNames, name) > 0) ||
        (name.starts_with("additional_chat_templates/") && name.ends_with(".jinja"))) {
      names.push_back(name);
    }
  }
  return names;
}

bool HasTensorFiles(const Listing& listing) {
  bool has_index = false;
  bool has_nested = false;
  for (const auto& [name, file] : listing) {
    // GGUF repositories often keep an importance matrix as .bin, or the original's index.
    if (!NamesModelWeights(name) || name.starts_with("consolidated") ||
        name.find("imatrix") != std::string::npos) {
      continue;
    }
    const bool nested = name.find('/') != std::string::npos;
    const bool index = name.ends_with(kShardIndexSuffix);
    if (!nested && !index) return true;
    has_index = has_index || (index && !nested);
    has_nested = has_nested || (nested && !index);
  }
  return has_index && has_nested;
}

absl::Status CheckNoAdapter(const Listing& listing) {
  const auto weights = listing.lower_bound(std::string(kAdapterWeightsStart));
  if (!listing.contains(kAdapterConfigName) || weights == listing.end() ||
      !weights->first.starts_with(kAdapterWeightsStart)) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "the repository holds an adapter; {}, or download the model without adapter_* and give its "
      "folder as --model",
      kHowToMergeAdapter);
}

absl::StatusOr<std::vector<std::string>> SelectWeights(const Listing& listing,
                                                       const ListedFileReader& read) {
  const std::map<std::string, WeightSet> sets = FindBestWeightSets(listing);
  SPILLWAY_ASSIGN_OR_RETURN(const std::string single, ChooseSet(sets, listing, read));
  // As in transformers, a single file wins: quantizers often copy the dense model's index.
  if (listing.contains(single)) return std::vector{single};
  if (const std::string index = single + ".index.json"; listing.contains(index)) {
    SPILLWAY_ASSIGN_OR_RETURN(const std::string text, read(index));
    return ShardsOfIndex(text, listing);
  }
  const WeightSet& set = sets.at(single);
  if (set.shards.size() != set.shard_count) {
    return InvalidArgument("the repository has {} of {} shards and no index; use another one",
                           set.shards.size(), set.shard_count);
  }
  return set.shards;
}

}  // namespace spillway
