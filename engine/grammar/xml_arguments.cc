#include "engine/grammar/xml_arguments.h"

#include <algorithm>
#include <set>
#include <vector>

#include "engine/grammar/schema/references.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

class XmlArgumentWriter {
 public:
  XmlArgumentWriter(const Schema& root, const ToolSyntax& syntax, const WorkBudget& budget)
      : root_(root), syntax_(syntax), budget_(budget) {}

  absl::StatusOr<shape::Shape> Run() {
    std::vector<shape::Shape> lists;
    for (const Schema* object : Alternatives(root_)) {
      if (!object->contains("type")) return InvalidArgument("has parameters that are an 'enum'");
      SPILLWAY_ASSIGN_OR_RETURN(shape::Shape list, List(*object));
      lists.push_back(std::move(list));
    }
    if (lists.empty()) return InvalidArgument("has parameters that no value satisfies");
    return shape::Either(std::move(lists));
  }

 private:
  // The branches of a schema that are neither `anyOf` nor `$ref`.
  [[nodiscard]] std::vector<const Schema*> Alternatives(const Schema& schema) const {
    std::vector<const Schema*> found;
    std::set<const Schema*> seen;
    for (std::vector<const Schema*> left = {&schema}; !left.empty();) {
      const Schema& next = *left.back();
      left.pop_back();
      if (!seen.insert(&next).second) continue;
      if (next.contains("$ref")) {
        left.push_back(&root_["$defs"][DefinitionOf(next)]);
      } else if (next.contains("anyOf")) {
        for (const Schema& branch : next["anyOf"]) left.push_back(&branch);
      } else {
        found.push_back(&next);
      }
    }
    return found;
  }

  absl::StatusOr<shape::Shape> List(const Schema& object) {
    std::vector<shape::Shape> elements = {shape::Literal("")};
    const std::set<std::string> required = object.value("required", Schema::array());
    const Schema properties = object.value("properties", Schema::object());
    for (const auto& [name, property] : properties.get_ref<const Schema::object_t&>()) {
      SPILLWAY_ASSIGN_OR_RETURN(const shape::Shape element,
                                Element(shape::Literal(name), property));
      elements.push_back(required.contains(name) ? element : shape::Maybe(element));
    }
    const Schema& others = object["additionalProperties"];
    if (properties.empty() && others != false) {
      SPILLWAY_ASSIGN_OR_RETURN(shape::Shape element, Element(shape::Pattern(R"([\w-]+)"), others));
      elements.push_back(shape::Many(std::move(element)));
    }
    return shape::Sequence(std::move(elements));
  }

  absl::StatusOr<shape::Shape> Element(shape::Shape key, const Schema& schema) {
    std::vector<shape::Shape> values;
    for (const Schema* alternative : Alternatives(schema)) {
      SPILLWAY_RETURN_IF_ERROR(budget_.status());
      values.push_back(Value(*alternative));
    }
    return shape::Sequence({shape::Literal(syntax_.before_key), std::move(key),
                            shape::Literal(syntax_.before_value), shape::Either(std::move(values)),
                            shape::Literal(syntax_.after_value)});
  }

  [[nodiscard]] shape::Shape Value(const Schema& schema) const {
    shape::Shape text =
        shape::TextWithout(TrimRight(TrimLeft(syntax_.after_value, IsWhiteSpace), IsWhiteSpace));
    if (schema.is_boolean() || schema.empty()) return text;
    if (schema.contains("enum")) {
      std::vector<shape::Shape> values;
      for (const Schema& value : schema["enum"]) {
        values.push_back(
            shape::Literal(value.is_string() ? value.get<std::string>() : value.dump()));
      }
      return shape::Either(std::move(values));
    }
    if (schema["type"] != "string") {
      Schema whole = schema;
      const bool refers = schema.dump().find("$ref") != std::string::npos;
      if (refers && root_.contains("$defs")) whole["$defs"] = root_["$defs"];
      return shape::Json(std::move(whole));
    }
    if (schema.contains("pattern")) return shape::Pattern(schema["pattern"].get<std::string>());
    if (schema.contains("format") || schema.contains("maxLength")) {
      shape::Shape bare = shape::Json(schema);
      bare["style"] = "qwen_xml";
      return bare;
    }
    if (!schema.contains("minLength")) return text;
    const std::string start = fmt::format(R"([\s\S]{{{}}})", schema["minLength"].get<int>());
    return shape::Sequence({shape::Pattern(start), std::move(text)});
  }

  const Schema& root_;
  const ToolSyntax& syntax_;
  const WorkBudget& budget_;
};

}  // namespace

absl::StatusOr<shape::Shape> XmlArguments(const Schema& schema, const ToolSyntax& syntax,
                                          const WorkBudget& budget) {
  return XmlArgumentWriter(schema, syntax, budget).Run();
}

}  // namespace spillway
