// A libFuzzer target for parsing and rendering chat templates. The input is a template. The JSON of
// its variables may follow, after a 0xFF.

#include <nlohmann/json.hpp>

#include "engine/text/jinja/template.h"
#include "engine/text/jinja/values/json.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

void FuzzTemplate(std::string_view input) {
  const size_t end = std::min(input.size(), input.find('\xFF'));
  const auto parsed = jinja::Template::Parse(std::string(input.substr(0, end)));
  if (!parsed.ok()) {
    SPILLWAY_CHECK(IsValidUtf8(MessageOf(parsed.status())));
    return;
  }
  const auto json = nlohmann::ordered_json::parse(input.substr(std::min(input.size(), end + 1)),
                                                  nullptr, /*allow_exceptions=*/false);
  const absl::StatusOr<TracedText> text = parsed->Render([&] {
    return json.is_object() ? jinja::FromJson(json, Origin::kClient).dict() : jinja::Dict();
  });
  SPILLWAY_CHECK(text.ok() || absl::IsInvalidArgument(text.status()));
  SPILLWAY_CHECK(text.ok() ? IsValidUtf8(text->str()) : IsValidUtf8(MessageOf(text.status())));
}

}  // namespace
}  // namespace spillway

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  spillway::FuzzTemplate({reinterpret_cast<const char*>(data), size});
  return 0;
}
