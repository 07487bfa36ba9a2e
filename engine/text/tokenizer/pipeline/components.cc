#include "engine/text/tokenizer/pipeline/components.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace spillway {
namespace {

// Returns false if the components are too many or nest too deeply.
bool FlattenSequence(const JsonFields& component, const char* list_key, size_t depth,
                     std::vector<JsonFields>& members) {
  constexpr size_t kMaxComponents = 64;
  if (component.String("type") != "Sequence") {
    members.push_back(component);
    return members.size() <= kMaxComponents;
  }
  if (component.json().contains(list_key) && component.Value(list_key).empty()) return true;
  component.Require(list_key, "an array of objects");
  return depth < kMaxComponents &&
         std::ranges::all_of(
             component.Objects(list_key),
             [&](const JsonFields& member) {
               return FlattenSequence(member, list_key, depth + 1, members);
             });
}

}  // namespace

absl::StatusOr<std::vector<JsonFields>> ReadComponents(const JsonFields& file, const char* key,
                                                       const char* list_key) {
  std::vector<JsonFields> members;
  if (file.Has(key) && !FlattenSequence(file.Section(key), list_key, 0, members)) {
    return UnsupportedComponent("number of", list_key);
  }
  return members;
}

absl::Status UnsupportedComponent(std::string_view kind, std::string_view name) {
  return InvalidArgument(
      "tokenizer.json has an unsupported {} '{}'; use a model with a byte-level or "
      "SentencePiece-style BPE tokenizer",
      kind, name);
}

absl::StatusOr<int32_t> ReadTokenId(const nlohmann::json& id) {
  constexpr uint64_t kMaxId = uint64_t{1} << 22;
  if (!id.is_number_unsigned() || id.get<uint64_t>() > kMaxId) {
    return InvalidArgument("the tokenizer has a token id outside 0 to {}; download it again",
                           kMaxId);
  }
  return id.get<int32_t>();
}

absl::StatusOr<PrependScheme> ReadPrependScheme(const JsonFields& metaspace) {
  const std::string scheme = metaspace.String("prepend_scheme").value_or("always");
  if (scheme == "never" || !metaspace.Bool("add_prefix_space").value_or(true)) {
    return PrependScheme::kNever;
  }
  if (scheme == "first") return PrependScheme::kFirst;
  if (scheme == "always") return PrependScheme::kAlways;
  return UnsupportedComponent("prepend_scheme", scheme);
}

}  // namespace spillway
