#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/text/reply/text_cursor.h"

namespace spillway {

// Appends text as it would stand between the quotes of a JSON string.
void AppendJsonEscaped(std::string_view text, std::string& json);

std::string QuoteJson(std::string_view text);
// The text that a JSON string stands for. Unset for anything else.
std::optional<std::string> UnquoteJson(std::string_view json);

bool IsJson(std::string_view text);

// Copies one JSON value as it arrives. It follows only strings and brackets, and mends the slips
// that models make inside strings: raw control characters and unknown escapes.
class JsonCopier {
 public:
  enum class Result : uint8_t {
    kMore,
    kWhole,
    kBroken,  // a tag came before the value's end, and is still to be read
  };

  // The cursor starts at the value's first byte. After kWhole, the next call starts a new value.
  Result Copy(TextCursor& cursor, std::string& json);

 private:
  bool CopyString(TextCursor& cursor, std::string& json);  // true once past the closing quote

  size_t depth_ = 0;
  bool in_string_ = false;
};

}  // namespace spillway
