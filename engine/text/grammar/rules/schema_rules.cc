#include "engine/text/grammar/rules/schema_rules.h"

#include "engine/text/grammar/rules/json_rules.h"
#include "engine/text/grammar/rules/xml_arguments.h"

namespace spillway {
namespace {

absl::Status Unsatisfiable(const ValueSet& root) {
  const bool recursive = root.keywords.find("'properties'") != std::string::npos ||
                         root.keywords.find("'items'") != std::string::npos;
  return InvalidArgument("has a schema that no {}value satisfies; check its {}",
                         recursive ? "finite " : "", root.keywords);
}

}  // namespace

absl::StatusOr<std::string> AnswerRule(std::string_view schema, RuleList& rules,
                                       const WorkBudget& budget) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto document, SchemaDocument::Parse(schema, Rigor::kRefuse));
  SPILLWAY_ASSIGN_OR_RETURN(const auto sets,
                            FindValueSets(*document, /*only_objects=*/false, rules.pool(), budget));
  if (!sets[0].has_value) return Unsatisfiable(sets[0]);
  // People put `reasoning` before `answer` on purpose, and a required property cannot get lost.
  JsonRules json(sets, *document, rules, budget, KeyOrder::kAsInSchema);
  std::string rule = json.Value(0);
  SPILLWAY_RETURN_IF_ERROR(json.Finish());
  return rule;
}

absl::StatusOr<std::optional<std::string>> ArgumentsRule(const CallableTool& tool,
                                                         const ToolSyntax& syntax, RuleList& rules,
                                                         const WorkBudget& budget) {
  const std::string_view none = R"({"properties": {}})";
  const std::string_view schema = tool.parameters.empty() ? none : tool.parameters;
  SPILLWAY_ASSIGN_OR_RETURN(
      const auto document,
      SchemaDocument::Parse(schema, tool.strict ? Rigor::kRefuse : Rigor::kIgnore));
  SPILLWAY_ASSIGN_OR_RETURN(const auto sets,
                            FindValueSets(*document, /*only_objects=*/true, rules.pool(), budget));
  if (!sets[0].has_value) {
    SPILLWAY_RETURN_IF_ERROR(document->Refuse(Unsatisfiable(sets[0])));
    return std::nullopt;
  }
  JsonRules json(sets, *document, rules, budget, KeyOrder::kAny);
  SPILLWAY_ASSIGN_OR_RETURN(std::string rule,
                            syntax.style == ToolStyle::kQwenXml
                                ? XmlArguments(sets, syntax, ReadParameterTypes(schema), json)
                                : json.Value(0));
  SPILLWAY_RETURN_IF_ERROR(json.Finish());
  return rule;
}

}  // namespace spillway
