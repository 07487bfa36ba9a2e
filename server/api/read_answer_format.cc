#include <utility>

#include "server/api/read_settings.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

using FormatKind = AnswerFormat::Kind;

AnswerFormat ReadSchema(const Fields& fields, const char* key) {
  if (!fields.IsObject(key) && !fields.AsksFor(key)) return {};
  return {
      .kind = FormatKind::kJsonSchema,
      .source = (fields.IsString(key) ? fields.String(key) : fields.ObjectText(key)).value_or("")};
}

AnswerFormat ReadPattern(const Fields& fields, const char* key) {
  std::string pattern = fields.String(key).value_or("");
  if (pattern.empty()) return {};
  return {.kind = FormatKind::kRegex, .source = std::move(pattern)};
}

AnswerFormat ReadChoices(const Fields& fields, const char* key) {
  std::vector<std::string> choices = fields.Strings(key);
  if (choices.empty()) return {};
  return {.kind = FormatKind::kChoice, .choices = std::move(choices)};
}

AnswerFormat ReadAnyObject(const Fields& fields, const char* key) {
  return {.kind = fields.Bool(key).value_or(false) ? FormatKind::kJsonObject : FormatKind::kText};
}

// Chat nests the schema under json_schema, Responses and llama.cpp do not, and TGI calls it value.
AnswerFormat ReadSchemaOfFormat(const Fields& format) {
  const Fields nested = format.Section("json_schema");
  if (nested.Has("schema")) return ReadSchema(nested, "schema");
  if (format.Has("schema")) return ReadSchema(format, "schema");
  const bool wraps = format.IsObject("value") && format.Section("value").Has("schema");
  return wraps ? ReadSchema(format.Section("value"), "schema") : ReadSchema(format, "value");
}

AnswerFormat ReadFormatObject(const Fields& holder, const char* key) {
  const Fields format = holder.Section(key);
  const std::optional<std::string> type = format.String("type");
  if (type == "text") return {};
  if (type == "regex") {
    AnswerFormat pattern = ReadPattern(format, "value");
    if (pattern.kind == FormatKind::kText) holder.Reject(key, "has no pattern; send one as value");
    return pattern;
  }
  AnswerFormat schema = ReadSchemaOfFormat(format);
  const bool has_schema = schema.kind != FormatKind::kText;
  if (type == "json_object" || type == "json") {
    if (!has_schema || schema.source == "{}") return {.kind = FormatKind::kJsonObject};
  } else if (type == "json_schema") {
    if (!has_schema) holder.Reject(key, "has no schema; send one, or use the type json_object");
  } else if (type) {
    holder.Reject(key, fmt::format("has the type {}; use text, json_object, json_schema or regex",
                                   Printable(*type)));
  }
  return schema;
}

// Ollama's field is the word "json" or a schema.
AnswerFormat ReadJsonOrSchema(const Fields& fields, const char* key) {
  if (!fields.AsksFor(key) || !fields.IsString(key)) return ReadSchema(fields, key);
  if (fields.String(key) != "json") fields.Reject(key, "must be the word json or a JSON Schema");
  return {.kind = FormatKind::kJsonObject};
}

}  // namespace

AnswerFormat ReadAnswerFormat(const Fields& fields) {
  AnswerFormat chosen;
  const auto consider = [&chosen](const Fields& where, const char* name,
                                  AnswerFormat (*read)(const Fields&, const char*)) {
    AnswerFormat format = read(where, name);
    if (format.kind == FormatKind::kText) return;
    if (chosen.kind != FormatKind::kText) {
      where.Reject(name, fmt::format("cannot be given with {}; send one of them", chosen.param));
    }
    chosen = std::move(format);
    chosen.param = where.PathOf(name);
  };
  consider(fields, "response_format", ReadFormatObject);
  if (fields.IsObject("text")) consider(fields.Section("text"), "format", ReadFormatObject);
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
