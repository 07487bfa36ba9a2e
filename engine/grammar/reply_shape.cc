#include "engine/grammar/reply_shape.h"

#include <algorithm>
#include <vector>

#include "engine/grammar/ascii_excerpt.h"
#include "engine/grammar/pattern.h"
#include "engine/grammar/schema/simplify.h"
#include "engine/grammar/shapes.h"
#include "engine/grammar/word_pattern.h"
#include "engine/grammar/xml_arguments.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

using shape::Either;
using shape::Literal;
using shape::Maybe;
using shape::Sequence;
using shape::Shape;

// This is read as a call even where the model has left the marker out.
constexpr std::string_view kXmlCallStart = "<function=";

absl::StatusOr<Shape> AnswerShape(const AnswerSpec& answer, const WorkBudget& budget) {
  if (answer.kind == AnswerKind::kJsonObject) return shape::Json(shape::AnyObject());
  if (answer.kind == AnswerKind::kJsonSchema) {
    SPILLWAY_ASSIGN_OR_RETURN(Schema schema,
                              SimplifySchema(answer.source, true, Rigor::kRefuse, budget));
    return shape::Json(std::move(schema));
  }
  if (answer.kind == AnswerKind::kRegex) {
    SPILLWAY_ASSIGN_OR_RETURN(const auto pattern,
                              PreparePattern(answer.source, PatternUse::kWholeText));
    return shape::Pattern(pattern);
  }
  if (!std::ranges::all_of(answer.choices, IsValidUtf8)) {
    return InvalidArgument("has a choice that is not UTF-8");
  }
  return shape::Pattern(PatternOfWords(answer.choices));
}

absl::StatusOr<Shape> ArgumentsShape(const CallableTool& tool, const ToolSyntax& syntax,
                                     const WorkBudget& budget) {
  const std::string_view none = R"({"properties": {}})";
  const std::string_view text = tool.parameters.empty() ? none : tool.parameters;
  auto schema = SimplifySchema(text, {{"type", "object"}},
                               tool.strict ? Rigor::kRefuse : Rigor::kIgnore, budget);
  SPILLWAY_RETURN_IF_ERROR(budget.status());
  if (!schema.ok() && tool.strict) {
    return InvalidArgument("entry '{}' {}", AsciiExcerpt(tool.name), MessageOf(schema.status()));
  }
  if (!schema.ok()) schema = shape::AnyObject();
  if (syntax.style == ToolStyle::kQwenXml) return XmlArguments(*schema, syntax, budget);
  return shape::Json(*std::move(schema));
}

// From the tool's name to the end of its call.
absl::StatusOr<Shape> CallShape(const GrammarSpec& spec, const WorkBudget& budget) {
  const ToolSyntax& syntax = spec.syntax.tools;
  std::vector<Shape> calls;
  for (const CallableTool& tool : spec.tools) {
    SPILLWAY_ASSIGN_OR_RETURN(Shape arguments, ArgumentsShape(tool, syntax, budget));
    const std::string head = fmt::format("{}{}", tool.name, syntax.before_arguments);
    calls.push_back(Sequence({Literal(head), std::move(arguments)}));
  }
  return Sequence({Either(std::move(calls)), Literal(syntax.after_arguments)});
}

// From the first tool's name to the end of the last call.
absl::StatusOr<Shape> CallListShape(const GrammarSpec& spec, const WorkBudget& budget) {
  const ToolSyntax& syntax = spec.syntax.tools;
  SPILLWAY_ASSIGN_OR_RETURN(const Shape call, CallShape(spec, budget));
  std::vector<Shape> parts = {call};
  if (spec.parallel_calls) {
    const std::string between = fmt::format("{}{}", syntax.separator, syntax.before_name);
    parts.push_back(shape::Many(Sequence({Literal(between), call})));
  }
  parts.push_back(Literal(syntax.close));
  return Sequence(std::move(parts));
}

// All of the calls but the marker.
Shape CallsAfterMarker(const ToolSyntax& syntax, const Shape& list) {
  std::string head = fmt::format("{}{}", syntax.open, syntax.before_name);
  if (head.starts_with(syntax.marker)) head.erase(0, syntax.marker.size());
  return Sequence({Literal(head), list});
}

// Reasoning that is never closed, because the model goes straight on to its calls.
Shape UnclosedReasoningShape(const GrammarSpec& spec, const Shape& list) {
  const ToolSyntax& syntax = spec.syntax.tools;
  Shape text = shape::TextWithout(spec.syntax.reasoning.close);
  text["excludes"].push_back(syntax.marker);
  if (syntax.style == ToolStyle::kQwenXml) text["excludes"].push_back(kXmlCallStart);
  return Sequence({Literal(spec.phase == ReasoningPhase::kBefore ? spec.syntax.reasoning.open : ""),
                   std::move(text), Literal(syntax.marker), CallsAfterMarker(syntax, list)});
}

absl::StatusOr<Shape> CallsOrAnswerShape(const GrammarSpec& spec, const Shape& list,
                                         const WorkBudget& budget) {
  const ToolSyntax& syntax = spec.syntax.tools;
  const bool needs_marker = syntax.style != ToolStyle::kLlama;
  const Shape calls = CallsAfterMarker(syntax, list);
  const Shape marked = Sequence({Literal(syntax.marker), calls});

  if (spec.calls_required) return needs_marker ? marked : Either({marked, calls});
  if (spec.answer.kind != AnswerKind::kText) {
    SPILLWAY_ASSIGN_OR_RETURN(Shape answer, AnswerShape(spec.answer, budget));
    return Either({marked, std::move(answer)});
  }
  Shape text = shape::TextWith(syntax.marker, calls, /*goes_on=*/false);
  if (syntax.style == ToolStyle::kQwenXml)
    text["rules"].push_back(Shape::array({kXmlCallStart, list}));
  if (needs_marker) return text;
  // Here a reply that starts as JSON is a call, so text must start some other way.
  const Shape start = shape::Pattern(R"(\s*([^\s{<]|<[^|]))");
  return Either({marked, calls, Sequence({start, std::move(text)})});
}

}  // namespace

absl::StatusOr<std::string> DescribeReply(const GrammarSpec& spec, const WorkBudget& budget) {
  std::vector<Shape> parts;
  if (spec.phase != ReasoningPhase::kAfter) {
    const auto& [open, close, gap] = spec.syntax.reasoning;
    const Shape rest = Sequence({shape::TextWithout(close), Literal(close), Literal(gap)});
    parts.push_back(spec.phase == ReasoningPhase::kInside ? rest
                                                          : Maybe(Sequence({Literal(open), rest})));
  }
  Shape list;
  if (!spec.tools.empty()) {
    SPILLWAY_ASSIGN_OR_RETURN(list, CallListShape(spec, budget));
  }
  SPILLWAY_ASSIGN_OR_RETURN(Shape body, spec.tools.empty()
                                            ? AnswerShape(spec.answer, budget)
                                            : CallsOrAnswerShape(spec, list, budget));
  parts.push_back(std::move(body));
  Shape reply = Sequence(std::move(parts));
  if (!spec.tools.empty() && spec.phase != ReasoningPhase::kAfter) {
    reply = Either({std::move(reply), UnclosedReasoningShape(spec, list)});
  }
  if (spec.drops_leading_space) reply = Sequence({Literal(" "), std::move(reply)});
  return Shape({{"type", "structural_tag"}, {"format", std::move(reply)}}).dump();
}

}  // namespace spillway
