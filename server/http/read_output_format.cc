#include "server/http/read_output_format.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "server/service/errors.h"

namespace spillway {
namespace {

using FormatKind = AnswerFormat::Kind;

AnswerFormat ReadFormatObject(const Fields& holder, const char* key) {
  const std::optional<Fields> format = holder.Object(key);
  if (!format) return {};
  const std::string type = format->Text("type").value_or("text");
  if (type == "json_object") return {.kind = FormatKind::kJsonObject};
  if (type == "json_schema") {
    // Chat nests the schema's fields, and the Responses API does not.
    const std::optional<Fields> nested = format->Object("json_schema");
    std::optional<std::string> schema = nested.value_or(*format).ObjectText("schema");
    if (schema) return {.kind = FormatKind::kJsonSchema, .source = *std::move(schema)};
    holder.Fail(key, "has no schema; send one, or use the type json_object");
  } else if (type != "text") {
    holder.Fail(
        key, fmt::format("has the type {}; use text, json_object or json_schema", Printable(type)));
  }
  return {};
}

AnswerFormat ReadSchema(const Fields& fields, const char* key) {
  const WireJson* schema = fields.Find(key);
  if (schema == nullptr || !(schema->is_object() || fields.AsksFor(key))) return {};
  return {.kind = FormatKind::kJsonSchema,
          .source = schema->is_string() ? schema->get<std::string>()
                                        : fields.ObjectText(key).value_or("")};
}

AnswerFormat ReadPattern(const Fields& fields, const char* key) {
  std::string pattern = fields.Text(key).value_or("");
  if (pattern.empty()) return {};
  return {.kind = FormatKind::kRegex, .source = std::move(pattern)};
}

AnswerFormat ReadChoices(const Fields& fields, const char* key) {
  std::vector<std::string> choices = fields.Texts(key);
  if (choices.empty()) return {};
  return {.kind = FormatKind::kChoice, .choices = std::move(choices)};
}

AnswerFormat ReadAnyObject(const Fields& fields, const char* key) {
  return {.kind = fields.Bool(key).value_or(false) ? FormatKind::kJsonObject : FormatKind::kText};
}

}  // namespace

AnswerFormat ReadOutputFormat(const Fields& fields, const Fields& holder, const char* key) {
  AnswerFormat chosen;
  const auto consider = [&chosen](const Fields& where, const char* name,
                                  AnswerFormat (*read)(const Fields&, const char*)) {
    AnswerFormat format = read(where, name);
    if (format.kind == FormatKind::kText) return;
    if (chosen.kind != FormatKind::kText) {
      where.Fail(name, fmt::format("cannot be given with {}; send one of them", chosen.param));
    }
    chosen = std::move(format);
    chosen.param = where.PathOf(name);
  };
  consider(holder, key, ReadFormatObject);
  consider(fields, "guided_json", ReadSchema);
  consider(fields, "guided_regex", ReadPattern);
  consider(fields, "guided_choice", ReadChoices);
  if (const std::optional<Fields> outputs = fields.Object("structured_outputs")) {
    outputs->Refuse({"grammar", "structural_tag", "whitespace_pattern", "disable_any_whitespace",
                     "disable_additional_properties"});
    consider(*outputs, "json", ReadSchema);
    consider(*outputs, "json_object", ReadAnyObject);
    consider(*outputs, "regex", ReadPattern);
    consider(*outputs, "choice", ReadChoices);
  }
  return chosen;
}

}  // namespace spillway
