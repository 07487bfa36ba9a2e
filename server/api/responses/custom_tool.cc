#include "server/api/responses/custom_tool.h"

#include <nlohmann/json.hpp>

#include "engine/text/json_strings.h"
#include "server/api/json_text.h"
#include "server/service/admission/json_bounds.h"
#include "server/service/errors.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

// Tries the endings that could complete the JSON, and returns a discarded value if none does.
OrderedJson ParseTruncatedArguments(const std::string& arguments) {
  constexpr size_t kLongestCutEscape = 5;  // \u00e
  if (!CheckJsonBounds(arguments, kMaxJsonValues).ok()) return OrderedJson::value_t::discarded;
  OrderedJson parsed = ParseOrDiscard(arguments);
  if (parsed.is_discarded()) parsed = ParseOrDiscard(arguments + '}');
  for (size_t cut = 0; parsed.is_discarded() && cut <= kLongestCutEscape; ++cut) {
    if (cut < arguments.size())
      parsed = ParseOrDiscard(arguments.substr(0, arguments.size() - cut) + "\"}");
  }
  return parsed;
}

}  // namespace

Tool ReadCustomTool(const Fields& tool) {
  Tool function{.name = tool.RequiredString("name")};
  // A description may tell the model to use no JSON, as that of Codex's apply_patch does.
  std::string description = tool.String("description").value_or("");
  description += description.empty() ? "" : "\n\n";
  description += "Call this like any function, with the whole raw text as the argument `input`.";
  std::string pattern;
  const Fields format = tool.Section("format");
  const std::string type = format.String("type").value_or("text");
  if (type == "grammar") {
    const std::string syntax = format.RequiredString("syntax");
    const std::string definition = format.RequiredString("definition");
    if (syntax == "regex") {
      description += " That text must match this regular expression:\n" + definition;
      pattern = R"(,"pattern":)" + Quote("^(?:" + definition + ")$");
      function.strict = true;
    } else if (syntax == "lark") {
      description += " That text must follow this Lark grammar:\n" + definition;
    } else {
      format.Reject("syntax", fmt::format("is {}; use lark or regex", Printable(syntax)));
    }
  } else if (type != "text") {
    format.Reject("type", fmt::format("is {}; use text or grammar", Printable(type)));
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
  const OrderedJson parsed = ParseTruncatedArguments(arguments);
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
