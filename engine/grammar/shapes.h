#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/grammar/grammar_limits.h"
#include "engine/grammar/schema/keywords.h"

// The building blocks of a grammar, as xgrammar's "structural tags" spell them.

namespace spillway::shape {

using Shape = nlohmann::ordered_json;

inline Shape Literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }

inline Shape Sequence(std::vector<Shape> parts) {
  return {{"type", "sequence"}, {"elements", std::move(parts)}};
}

inline Shape Either(std::vector<Shape> parts) {
  return {{"type", "or"}, {"elements", std::move(parts)}};
}

inline Shape Maybe(Shape part) { return {{"type", "optional"}, {"content", std::move(part)}}; }

inline Shape Many(Shape part) { return {{"type", "star"}, {"content", std::move(part)}}; }

inline Shape TextWithout(std::string_view banned) {
  return {{"type", "any_text"}, {"excludes", Shape::array({banned})}};
}

// Free text, in which `marker` must be followed by `part`. After that it goes on, or ends.
inline Shape TextWith(std::string_view marker, Shape part, bool goes_on) {
  const Shape rule = Shape::array({marker, std::move(part)});
  return {{"type", "dispatch"}, {"rules", Shape::array({rule})}, {"loop", goes_on}};
}

// Takes the result of PreparePattern.
inline Shape Pattern(std::string_view pattern) {
  if (pattern.empty()) return Literal("");
  // The "regex" tag is slower to follow. EBNF quotes strings as JSON does.
  return {{"type", "grammar"}, {"grammar", "root ::= Regex(" + Shape(pattern).dump() + ")"}};
}

// Takes the result of SimplifySchema.
inline Shape Json(Schema schema) {
  return {{"type", "json_schema"},
          {"json_schema", std::move(schema)},
          {"max_whitespace_cnt", kMaxJsonWhiteSpace}};
}

inline Schema AnyObject() { return {{"type", "object"}, {"additionalProperties", true}}; }

}  // namespace spillway::shape
