#include "engine/text/tokenizer/pipeline/post_processor.h"

#include <nlohmann/json.hpp>

#include "engine/text/text_file.h"
#include "engine/text/tokenizer/pipeline/components.h"

namespace spillway {
namespace {

absl::Status WrapInTemplate(const nlohmann::json& processing, PostProcessor& result) {
  std::vector<int32_t> before;
  int texts = 0;
  for (const nlohmann::json& item : processing.at("single")) {
    if (item.contains("Sequence")) {
      ++texts;
      continue;
    }
    const std::string name = TextOf(item.at("SpecialToken"), "id");
    std::vector<int32_t>& side = texts == 0 ? before : result.after;
    for (const nlohmann::json& id : processing.at("special_tokens").at(name).at("ids")) {
      SPILLWAY_ASSIGN_OR_RETURN(side.emplace_back(), ReadTokenId(id));
    }
  }
  if (texts != 1) return UnsupportedComponent("template in", "TemplateProcessing");
  result.before.insert(result.before.begin(), before.begin(), before.end());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PostProcessor> PostProcessor::FromJson(const nlohmann::json& post_processor) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto components, FlattenSequence(post_processor, "processors"));
  PostProcessor result;
  for (const nlohmann::json* component : components) {
    const std::string type = TextOf(*component, "type");
    if (type == "ByteLevel") continue;  // changes only offsets
    if (type != "TemplateProcessing") return UnsupportedComponent("post-processor", type);
    SPILLWAY_RETURN_IF_ERROR(WrapInTemplate(*component, result));
  }
  return result;
}

}  // namespace spillway
