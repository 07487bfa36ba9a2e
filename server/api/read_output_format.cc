#include "server/api/read_output_format.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "server/service/errors.h"

namespace spillway {
namespace {

using FormatKind = AnswerFormat::Kind;

AnswerFormat ReadSchema(const Fields& fields, const char* key) {
  const OrderedJson* schema = fields.Find(key);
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

// Chat nests the schema under json_schema, Responses and llama.cpp do not, and TGI calls it value.
AnswerFormat ReadSchemaOfFormat(const Fields& format) {
  const Fields nested = format.Section("json_schema");
  if (nested.Find("schema") != nullptr) return ReadSchema(nested, "schema");
  if (format.Find("schema") != nullptr) return ReadSchema(format, "schema");
  const OrderedJson* value = format.Find("value");
  const bool wraps =
      value != nullptr && value->is_object() && format.Section("value").Find("schema") != nullptr;
  return wraps ? ReadSchema(format.Section("value"), "schema") : ReadSchema(format, "value");
}

AnswerFormat ReadFormatObject(const Fields& holder, const char* key) {
  const Fields format = holder.Section(key);
  const std::optional<std::string> type = format.Text("type");
  if (type == "text") return {};
  if (type == "regex") {
    AnswerFormat pattern = ReadPattern(format, "value");
    if (pattern.kind == FormatKind::kText) holder.Fail(key, "has no pattern; send one as value");
    return pattern;
  }
  AnswerFormat schema = ReadSchemaOfFormat(format);
  const bool has_schema = schema.kind != FormatKind::kText;
  if (type == "json_object" || type == "json") {
    if (!has_schema || schema.source == "{}") return {.kind = FormatKind::kJsonObject};
  } else if (type == "json_schema") {
    if (!has_schema) holder.Fail(key, "has no schema; send one, or use the type json_object");
  } else if (type) {
    holder.Fail(key, fmt::format("has the type {}; use text, json_object, json_schema or regex",
                                 Printable(*type)));
  }
  return schema;
}

// Ollama's field is the word "json" or a schema.
AnswerFormat ReadJsonOrSchema(const Fields& fields, const char* key) {
  if (!fields.AsksFor(key) || !fields.Find(key)->is_string()) return ReadSchema(fields, key);
  if (fields.Text(key) != "json") fields.Fail(key, "must be the word json or a JSON Schema");
  return {.kind = FormatKind::kJsonObject};
}

}  // namespace

AnswerFormat ReadOutputFormat(const Fields& fields) {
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
  consider(fields, "response_format", ReadFormatObject);
  if (const OrderedJson* text = fields.Find("text"); text != nullptr && text->is_object()) {
    consider(fields.Section("text"), "format", ReadFormatObject);
  }
  consider(fields, "json_schema", ReadSchema);
  consider(fields, "regex", ReadPattern);
  consider(fields, "format", ReadJsonOrSchema);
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
