#include "engine/text/grammar/rules/reply_grammar.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "engine/text/grammar/regex/xgrammar_regex.h"
#include "engine/text/grammar/rules/json_rules.h"
#include "engine/text/json_strings.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

// The reply parser takes this for a call even if the model has left out the marker.
constexpr std::string_view kXmlCallStart = "<function=";

absl::Status Unsatisfiable(const ValueSet& root) {
  const bool recursive = root.keywords.contains("properties") || root.keywords.contains("items");
  return InvalidArgument("has a schema that no {}value satisfies; check its {}",
                         recursive ? "finite " : "", root.KeywordList());
}

absl::StatusOr<std::string> AnswerRule(std::string_view schema, RuleList& rules,
                                       const WorkBudget& budget) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto document,
                            SchemaDocument::Parse(schema, OnUnsupported::kRefuse));
  SPILLWAY_ASSIGN_OR_RETURN(const auto sets,
                            FindValueSets(*document, /*only_objects=*/false, rules.pool(), budget));
  if (!sets[0].has_value) return Unsatisfiable(sets[0]);
  // The schema's order is kept, because people put `reasoning` before `answer` on purpose.
  JsonRules json(sets, *document, rules, budget, KeyOrder::kAsInSchema);
  std::string rule = json.Value(0);
  SPILLWAY_RETURN_IF_ERROR(json.Finish());
  return rule;
}

// Returns no rule for a tool that is not strict and whose schema no arguments can satisfy.
absl::StatusOr<std::optional<std::string>> ArgumentsRule(const CallableTool& tool,
                                                         const ToolSyntax& syntax, RuleList& rules,
                                                         const WorkBudget& budget) {
  const std::string_view none = R"({"properties": {}})";
  const std::string_view schema = tool.parameters.empty() ? none : tool.parameters;
  SPILLWAY_ASSIGN_OR_RETURN(
      const auto document,
      SchemaDocument::Parse(schema, tool.strict ? OnUnsupported::kRefuse : OnUnsupported::kIgnore));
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

// Each method returns a piece of EBNF.
class ReplyWriter {
 public:
  ReplyWriter(const GrammarSpec& spec, const WorkBudget& budget)
      : spec_(spec), syntax_(spec.syntax.tools), budget_(budget), pool_(budget), rules_(pool_) {}

  absl::StatusOr<std::string> Run() {
    const bool has_tools = !spec_.tools.empty();
    if (has_tools) {
      SPILLWAY_ASSIGN_OR_RETURN(call_list_, CallList());
    }
    SPILLWAY_ASSIGN_OR_RETURN(const std::string body, has_tools ? CallsOrAnswer() : Answer());
    std::vector<std::string> replies;
    if (spec_.phase != ReasoningPhase::kInside) replies.push_back(body);
    if (spec_.phase != ReasoningPhase::kAfter) {
      const auto& [open, close, gap] = spec_.syntax.reasoning;
      const std::string opening = QuoteJson(spec_.phase == ReasoningPhase::kBefore ? open : "");
      replies.push_back(fmt::format("{} {} {} {} {}", opening, TextWithout({close}),
                                    QuoteJson(close), QuoteJson(gap), body));
      if (has_tools) replies.push_back(opening + ' ' + UnclosedReasoning());
    }
    SPILLWAY_RETURN_IF_ERROR(budget_.status());
    return rules_.Finish(QuoteJson(spec_.drops_leading_space ? " " : "") + ' ' +
                         rules_.Add(replies));
  }

 private:
  // Takes the result of ToXgrammarRegex.
  std::string Matching(std::string_view pattern) {
    return pattern.empty() ? QuoteJson("")
                           : rules_.Add({fmt::format("Regex({})", QuoteJson(pattern))});
  }

  std::string TextWithout(const std::vector<std::string_view>& banned) {
    std::string list;
    for (const std::string_view text : banned) list += QuoteJson(text) + ',';
    return rules_.Add({fmt::format("TagDispatch(loop_after_dispatch=false, excludes=({}))", list)});
  }

  absl::StatusOr<std::string> Answer() {
    const AnswerSpec& answer = spec_.answer;
    if (answer.kind == AnswerKind::kJsonObject) {
      return AnswerRule(R"({"type": "object"})", rules_, budget_);
    }
    if (answer.kind == AnswerKind::kJsonSchema) return AnswerRule(answer.source, rules_, budget_);
    if (answer.kind == AnswerKind::kRegex) {
      SPILLWAY_ASSIGN_OR_RETURN(const std::string pattern, ToXgrammarRegex(answer.source));
      return Matching(pattern);
    }
    if (!std::ranges::all_of(answer.choices, IsValidUtf8)) {
      return InvalidArgument("has a choice that is not UTF-8");
    }
    return Matching(XgrammarRegexOfWords(answer.choices));
  }

  // Matches from the first tool's name to the end of the last call.
  absl::StatusOr<std::string> CallList() {
    std::vector<std::string> tools;
    for (const CallableTool& tool : spec_.tools) {
      const auto arguments = ArgumentsRule(tool, syntax_, rules_, budget_);
      SPILLWAY_RETURN_IF_ERROR(budget_.status());
      if (!arguments.ok()) {
        return InvalidArgument("entry '{}' {}", AsciiExcerpt(tool.name),
                               MessageOf(arguments.status()));
      }
      if (!arguments->has_value()) continue;
      tools.push_back(fmt::format("{} {} {}", QuoteJson(tool.name),
                                  QuoteJson(syntax_.before_arguments), **arguments));
    }
    if (tools.empty()) return InvalidArgument("has no tool whose schema an object can satisfy");
    const std::string call = rules_.Add(tools) + ' ' + QuoteJson(syntax_.after_arguments);
    const std::string more = fmt::format("({} {} {})*", QuoteJson(syntax_.separator),
                                         QuoteJson(syntax_.before_name), call);
    return rules_.Add({fmt::format("{} {} {}", call, spec_.parallel_calls ? more : "",
                                   QuoteJson(syntax_.close))});
  }

  // Matches the calls, from just after their marker.
  std::string CallsAfterMarker() {
    std::string head = fmt::format("{}{}", syntax_.open, syntax_.before_name);
    if (head.starts_with(syntax_.marker)) head.erase(0, syntax_.marker.size());
    return rules_.Add({QuoteJson(head) + ' ' + call_list_});
  }

  // Matches reasoning that is never closed, because the model goes straight on to its calls.
  std::string UnclosedReasoning() {
    std::vector<std::string_view> banned = {spec_.syntax.reasoning.close, syntax_.marker};
    if (syntax_.style == ToolStyle::kQwenXml) banned.push_back(kXmlCallStart);
    const std::string text = TextWithout(banned);
    return fmt::format("{} {} {}", text, QuoteJson(syntax_.marker), CallsAfterMarker());
  }

  absl::StatusOr<std::string> CallsOrAnswer() {
    const bool needs_marker = syntax_.style != ToolStyle::kLlama;
    const std::string calls = CallsAfterMarker();
    const std::string marked = QuoteJson(syntax_.marker) + ' ' + calls;
    if (spec_.calls_required) return needs_marker ? marked : rules_.Add({marked, calls});
    if (spec_.answer.kind != AnswerKind::kText) {
      SPILLWAY_ASSIGN_OR_RETURN(const std::string answer, Answer());
      return rules_.Add({marked, answer});
    }
    // The text is free until it has one of these triggers, after which the calls must follow.
    std::string triggers = fmt::format("({}, {})", QuoteJson(syntax_.marker), calls);
    if (syntax_.style == ToolStyle::kQwenXml) {
      triggers += fmt::format(", ({}, {})", QuoteJson(kXmlCallStart), call_list_);
    }
    std::string text =
        rules_.Add({fmt::format("TagDispatch({}, loop_after_dispatch=false)", triggers)});
    if (needs_marker) return text;
    // In Llama's style a reply that starts as JSON is a call, so text must start in another way.
    return rules_.Add({marked, calls, Matching(R"(\s*([^\s{<]|<[^|]))") + ' ' + text});
  }

  const GrammarSpec& spec_;
  const ToolSyntax& syntax_;
  const WorkBudget& budget_;
  RegexPool pool_;
  RuleList rules_;
  std::string call_list_;
};

}  // namespace

absl::StatusOr<std::string> ReplyGrammar(const GrammarSpec& spec, const WorkBudget& budget) {
  return ReplyWriter(spec, budget).Run();
}

}  // namespace spillway
