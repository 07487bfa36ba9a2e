#include "engine/text/tokenizer/pipeline/post_processor.h"

#include <nlohmann/json.hpp>

#include "engine/text/tokenizer/pipeline/components.h"

namespace spillway {
namespace {

absl::Status WrapInTemplate(const JsonFields& processing, PostProcessor& result) {
  std::vector<int32_t> before;
  int texts = 0;
  for (const JsonFields& item : processing.Objects("single")) {
    if (item.Has("Sequence")) {
      ++texts;
      continue;
    }
    const std::string name = item.Section("SpecialToken").RequiredString("id");
    std::vector<int32_t>& side = texts == 0 ? before : result.after;
    const JsonFields token = processing.Section("special_tokens").Section(name);
    token.Require("ids", "an array of token ids");
    for (const nlohmann::json& id : token.Value("ids")) {
      SPILLWAY_ASSIGN_OR_RETURN(side.emplace_back(), ReadTokenId(id));
    }
  }
  if (texts != 1) return UnsupportedComponent("template in", "TemplateProcessing");
  result.before.insert(result.before.begin(), before.begin(), before.end());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PostProcessor> PostProcessor::FromJson(const JsonFields& file) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto components,
                            ReadComponents(file, "post_processor", "processors"));
  PostProcessor result;
  for (const JsonFields& component : components) {
    const std::string type = component.String("type").value_or("");
    if (type == "ByteLevel") continue;  // changes only offsets
    if (type != "TemplateProcessing") return UnsupportedComponent("post-processor", type);
    SPILLWAY_RETURN_IF_ERROR(WrapInTemplate(component, result));
  }
  return result;
}

}  // namespace spillway
