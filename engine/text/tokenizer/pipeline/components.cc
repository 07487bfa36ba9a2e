#include "engine/text/tokenizer/pipeline/components.h"

#include <nlohmann/json.hpp>

#include "engine/text/text_file.h"

namespace spillway {

absl::StatusOr<std::vector<const nlohmann::json*>> FlattenSequence(const nlohmann::json& component,
                                                                   const char* list_key) {
  constexpr size_t kMaxComponents = 64;
  std::vector<const nlohmann::json*> members;
  std::vector<const nlohmann::json*> pending = {&component};
  while (!pending.empty()) {
    const nlohmann::json& next = *pending.back();
    pending.pop_back();
    if (next.is_null()) continue;
    if (TextOf(next, "type") != "Sequence") {
      members.push_back(&next);
      continue;
    }
    const nlohmann::json& list = next.at(list_key);
    for (size_t i = list.size(); i > 0; --i) pending.push_back(&list.at(i - 1));
  }
  if (members.size() > kMaxComponents) {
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

absl::StatusOr<PrependScheme> ReadPrependScheme(const nlohmann::json& metaspace) {
  const std::string scheme = TextOf(metaspace, "prepend_scheme", "always");
  if (scheme == "never" || !FlagOf(metaspace, "add_prefix_space", true)) {
    return PrependScheme::kNever;
  }
  if (scheme == "first") return PrependScheme::kFirst;
  if (scheme == "always") return PrependScheme::kAlways;
  return UnsupportedComponent("prepend_scheme", scheme);
}

}  // namespace spillway
