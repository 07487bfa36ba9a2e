#include "engine/text/message_values.h"

#include <utility>

#include "engine/text/jinja/values/containers.h"
#include "engine/text/jinja/values/json.h"
#include "engine/text/jinja/values/strings.h"

namespace spillway {
namespace {

using jinja::Value;
using Markers = std::span<const std::string_view>;

// A string or a list of parts, with each marker as the template's own text.
Value ContentValue(Value content, Markers markers);

// A message or a part.
Value RecordValue(const Value& record, Markers markers) {
  if (!record.is_dict()) return record;
  jinja::Dict entries = record.dict();
  for (auto& [key, value] : entries) {
    const std::string& name = key.string();
    if (name == "content" || name == "text") {
      value = ContentValue(value, markers);
    } else if ((name == "role" || name == "type") && value.is_string()) {
      value = Value::String(value.string());
    }
  }
  return Value::FromDict(std::move(entries));
}

Value ContentValue(Value content, Markers markers) {
  if (content.is_list()) {
    jinja::List parts = content.list();
    for (Value& part : parts) part = RecordValue(part, markers);
    return Value::FromList(std::move(parts));
  }
  for (const std::string_view marker : markers) {
    if (!content.is_string() || jinja::FindText(content.string(), marker) == SIZE_MAX) continue;
    const TracedText own(std::string(marker), Origin::kTemplate);
    content = Value::String(jinja::Replace(content.traced(), marker, own, -1));
  }
  return content;
}

}  // namespace

Value MessagesValue(const nlohmann::ordered_json& messages, Markers reply_markers) {
  jinja::List values = jinja::FromJson(messages, Origin::kClient).list();
  for (Value& message : values) {
    const Value role = jinja::GetItem(message, Value::String("role"));
    const bool is_reply = role.is_string() && role.string() == "assistant";
    message = RecordValue(message, is_reply ? reply_markers : Markers());
  }
  return Value::FromList(std::move(values));
}

}  // namespace spillway
