#include "engine/text/reply/calls/python_literal.h"

#include "engine/text/json_surrogates.h"
#include "engine/text/reply/calls/json_text.h"
#include "engine/text/reply/text_cursor.h"

namespace spillway {
namespace {

// The cursor is behind a backslash.
void CopyPythonEscape(TextCursor& cursor, std::string& json) {
  if (cursor.Skip("'") == Sight::kYes) {
    json += '\'';
  } else if (cursor.Skip("x") == Sight::kYes) {
    json += "\\u00";
  } else if (cursor.rest().substr(0, 1).find_first_of("\"\\/bfnrtu") == 0) {
    json.append("\\").append(cursor.Take(1));
  } else {
    json += "\\\\";  // Python keeps the backslash of an escape that it does not know
  }
}

// The cursor is at the opening quote. False if there is no closing one.
bool CopyPythonString(TextCursor& cursor, std::string& json) {
  const std::string stops = {cursor.Take(1).front(), '\\'};
  json += '"';
  while (true) {
    AppendJsonEscaped(cursor.TakeUntil(stops), json);
    if (cursor.empty()) return false;
    if (cursor.Take(1) != "\\") break;
    CopyPythonEscape(cursor, json);
  }
  json += '"';
  return true;
}

}  // namespace

std::optional<std::string> JsonOfPythonLiteral(std::string_view text) {
  TextCursor cursor;
  std::string mended;
  cursor.Append(ReplaceLoneSurrogates(text, mended));
  std::string json;
  while (!cursor.empty()) {
    const char byte = cursor.next();
    if (byte == '"' || byte == '\'') {
      if (!CopyPythonString(cursor, json)) return std::nullopt;
    } else if (cursor.Skip("True") == Sight::kYes) {
      json += "true";
    } else if (cursor.Skip("False") == Sight::kYes) {
      json += "false";
    } else if (cursor.Skip("None") == Sight::kYes) {
      json += "null";
    } else {
      cursor.Take(1);
      if (byte == ']' || byte == '}' || byte == ')') {
        const size_t last = json.find_last_not_of(kJsonSpace);
        if (last != std::string::npos && json[last] == ',') json.erase(last);
      }
      json += byte == '(' ? '[' : byte == ')' ? ']' : byte;
    }
  }
  // The parser would pass over a byte order mark.
  if (json.starts_with('\xEF') || !IsJson(json)) return std::nullopt;
  return json;
}

}  // namespace spillway
