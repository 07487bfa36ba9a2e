#include "engine/text/grammar/rules/reply_grammar.h"

#include <algorithm>
#include <vector>

#include "engine/text/grammar/ascii_excerpt.h"
#include "engine/text/grammar/regex/answer_pattern.h"
#include "engine/text/grammar/regex/word_pattern.h"
#include "engine/text/grammar/rules/schema_rules.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

// This is read as a call even where the model has left the marker out.
constexpr std::string_view kXmlCallStart = "<function=";

// Each step returns a piece of EBNF.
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
      const std::string opening = Quoted(spec_.phase == ReasoningPhase::kBefore ? open : "");
      replies.push_back(fmt::format("{} {} {} {} {}", opening, TextWithout({close}), Quoted(close),
                                    Quoted(gap), body));
      if (has_tools) replies.push_back(opening + ' ' + UnclosedReasoning());
    }
    SPILLWAY_RETURN_IF_ERROR(budget_.status());
    return rules_.Finish(Quoted(spec_.drops_leading_space ? " " : "") + ' ' + rules_.Add(replies));
  }

 private:
  // Takes the result of PreparePattern.
  std::string Matching(std::string_view pattern) {
    return pattern.empty() ? Quoted("") : rules_.Add({fmt::format("Regex({})", Quoted(pattern))});
  }

  std::string TextWithout(const std::vector<std::string_view>& banned) {
    std::string list;
    for (const std::string_view text : banned) list += Quoted(text) + ',';
    return rules_.Add({fmt::format("TagDispatch(loop_after_dispatch=false, excludes=({}))", list)});
  }

  absl::StatusOr<std::string> Answer() {
    const AnswerSpec& answer = spec_.answer;
    if (answer.kind == AnswerKind::kJsonObject) {
      return AnswerRule(R"({"type": "object"})", rules_, budget_);
    }
    if (answer.kind == AnswerKind::kJsonSchema) return AnswerRule(answer.source, rules_, budget_);
    if (answer.kind == AnswerKind::kRegex) {
      SPILLWAY_ASSIGN_OR_RETURN(const std::string pattern, PreparePattern(answer.source));
      return Matching(pattern);
    }
    if (!std::ranges::all_of(answer.choices, IsValidUtf8)) {
      return InvalidArgument("has a choice that is not UTF-8");
    }
    return Matching(PatternOfWords(answer.choices));
  }

  // From the first tool's name to the end of the last call.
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
      tools.push_back(fmt::format("{} {} {}", Quoted(tool.name), Quoted(syntax_.before_arguments),
                                  **arguments));
    }
    if (tools.empty()) return InvalidArgument("has no tool whose schema an object can satisfy");
    const std::string call = rules_.Add(tools) + ' ' + Quoted(syntax_.after_arguments);
    const std::string more =
        fmt::format("({} {} {})*", Quoted(syntax_.separator), Quoted(syntax_.before_name), call);
    return rules_.Add(
        {fmt::format("{} {} {}", call, spec_.parallel_calls ? more : "", Quoted(syntax_.close))});
  }

  // All of the calls but the marker.
  std::string CallsAfterMarker() {
    std::string head = fmt::format("{}{}", syntax_.open, syntax_.before_name);
    if (head.starts_with(syntax_.marker)) head.erase(0, syntax_.marker.size());
    return rules_.Add({Quoted(head) + ' ' + call_list_});
  }

  // Reasoning that is never closed, because the model goes straight on to its calls.
  std::string UnclosedReasoning() {
    std::vector<std::string_view> banned = {spec_.syntax.reasoning.close, syntax_.marker};
    if (syntax_.style == ToolStyle::kQwenXml) banned.push_back(kXmlCallStart);
    const std::string text = TextWithout(banned);
    return fmt::format("{} {} {}", text, Quoted(syntax_.marker), CallsAfterMarker());
  }

  absl::StatusOr<std::string> CallsOrAnswer() {
    const bool needs_marker = syntax_.style != ToolStyle::kLlama;
    const std::string calls = CallsAfterMarker();
    const std::string marked = Quoted(syntax_.marker) + ' ' + calls;
    if (spec_.calls_required) return needs_marker ? marked : rules_.Add({marked, calls});
    if (spec_.answer.kind != AnswerKind::kText) {
      SPILLWAY_ASSIGN_OR_RETURN(const std::string answer, Answer());
      return rules_.Add({marked, answer});
    }
    // Free text, until it has one of these and the calls must follow.
    std::string triggers = fmt::format("({}, {})", Quoted(syntax_.marker), calls);
    if (syntax_.style == ToolStyle::kQwenXml) {
      triggers += fmt::format(", ({}, {})", Quoted(kXmlCallStart), call_list_);
    }
    std::string text =
        rules_.Add({fmt::format("TagDispatch({}, loop_after_dispatch=false)", triggers)});
    if (needs_marker) return text;
    // Here a reply that starts as JSON is a call, so text must start some other way.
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
