#include "server/api/responses/custom_tool.h"

#include <nlohmann/json.hpp>

#include "engine/text/json_surrogates.h"
#include "server/api/json_text.h"
#include "server/service/admission/json_bounds.h"
#include "server/service/errors.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

// A discarded value if no ending makes JSON of it.
OrderedJson ParseCutArguments(const std::string& arguments) {
  constexpr size_t kLongestCutEscape = 5;  // \u00e
  if (!CheckJsonBounds(arguments, kMaxJsonValues).ok()) return OrderedJson::value_t::discarded;
  const auto parse = [](const std::string& text) {
    std::string mended;
    return OrderedJson::parse(ReplaceLoneSurrogates(text, mended), nullptr,
                              /*allow_exceptions=*/false);
  };
  OrderedJson parsed = parse(arguments);
  if (parsed.is_discarded()) parsed = parse(arguments + '}');
  for (size_t cut = 0; parsed.is_discarded() && cut <= kLongestCutEscape; ++cut) {
    if (cut < arguments.size()) parsed = parse(arguments.substr(0, arguments.size() - cut) + "\"}");
  }
  return parsed;
}

}  // namespace

Tool ReadCustomTool(const Fields& tool) {
  Tool function{.name = tool.RequiredText("name")};
  // A description may tell the model to use no JSON, as that of Codex's apply_patch does.
  std::string description = tool.Text("description").value_or("");
  description += description.empty() ? "" : "\n\n";
  description += "Call this like any function, with the whole raw text as the argument `input`.";
  std::string pattern;
  const Fields format = tool.Section("format");
  const std::string type = format.Text("type").value_or("text");
  if (type == "grammar") {
    const std::string syntax = format.RequiredText("syntax");
    const std::string definition = format.RequiredText("definition");
    if (syntax == "regex") {
      description += " That text must match this regular expression:\n" + definition;
      pattern = R"(,"pattern":)" + Quote("^(?:" + definition + ")$");
      function.strict = true;
    } else if (syntax == "lark") {
      description += " That text must follow this Lark grammar:\n" + definition;
    } else {
      format.Fail("syntax", fmt::format("is {}; use lark or regex", Printable(syntax)));
    }
  } else if (type != "text") {
    format.Fail("type", fmt::format("is {}; use text or grammar", Printable(type)));
  }
  function.description = std::move(description);
  function.parameters =
      fmt::format(R"({{"type":"object","properties":{{"input":{{"type":"string",)"
                  R"("description":"The tool's raw input."{}}}}},"required":["input"]}})",
                  pattern);
  return function;
}

std::string ArgumentsOfCustomInput(std::string_view input) {
  return fmt::format(R"({{"input":{}}})", Quote(input));
}

std::string CustomInputOfArguments(const std::string& arguments) {
  const OrderedJson parsed = ParseCutArguments(arguments);
  // Either the model wrote bad JSON, or it was stopped before the text began.
  if (!parsed.is_object()) return arguments.ends_with('}') ? arguments : "";
  const auto& members = parsed.get_ref<const OrderedJson::object_t&>();
  if (members.empty()) return "";
  const OrderedJson* input = members.Find("input");
  // Models like to name the one parameter after what it holds, such as "patch".
  if (input == nullptr && members.size() == 1) input = &members.front().second;
  if (input == nullptr) return arguments;
  return input->is_string() ? input->get<std::string>() : input->dump();
}

}  // namespace spillway
