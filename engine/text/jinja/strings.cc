#include "engine/text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "engine/text/jinja/error.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/utf8.h"

namespace spillway::jinja {
namespace {

List SplitAtSpaces(std::string_view text, int64_t count) {
  List parts;
  for (text = TrimLeft(text, IsPythonSpace); !text.empty(); --count) {
    const std::string_view rest =
        count == 0 ? "" : TrimLeft(text, [](char32_t c) { return !IsPythonSpace(c); });
    parts.push_back(Value::String(text.substr(0, text.size() - rest.size())));
    text = TrimLeft(rest, IsPythonSpace);
  }
  return parts;
}

bool IsLineBreak(char32_t c) {
  return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
         c == 0x2029;
}

bool IsUpperAfter(char32_t previous, Casing casing) {
  if (casing == Casing::kTitleAfterSpaces) {
    return IsPythonSpace(previous) || std::u32string_view(U"-({[<").find(previous) != SIZE_MAX;
  }
  if (casing == Casing::kTitleAfterNonLetters) {
    const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(previous));
    return category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_LT;
  }
  return casing == Casing::kUpper;
}

}  // namespace

bool IsPythonSpace(char32_t code_point) {
  return IsWhiteSpace(code_point) || (code_point >= 0x1C && code_point <= 0x1F);
}

int64_t CountCharacters(std::string_view text) {
  Meter::Scan(text.size());
  return std::ssize(text) - std::ranges::count_if(text, IsUtf8Continuation);
}

size_t FindText(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  // string_view::find can take quadratic time.
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  const size_t offset =
      found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
  Meter::Scan(std::min(offset, text.size()) - from + part.size());
  return offset;
}

std::string_view Strip(std::string_view text, const Value& characters, Side side) {
  const size_t size = text.size();
  const auto strips = [&](char32_t code_point) {
    if (characters.is_absent()) return IsPythonSpace(code_point);
    std::string character;
    AppendCodePoint(code_point, character);
    return FindText(characters.string(), character) != std::string_view::npos;
  };
  if (side != Side::kRight) text = TrimLeft(text, strips);
  if (side != Side::kLeft) text = TrimRight(text, strips);
  Meter::Scan(size - text.size());
  return text;
}

List Split(std::string_view text, const Value& separator, int64_t count) {
  Meter::Scan(text.size());
  count = std::max<int64_t>(count, -1);
  if (separator.is_absent()) return SplitAtSpaces(text, count);
  if (separator.string().empty()) Fail("cannot split at an empty separator");
  List parts;
  for (; count != 0; --count) {
    const size_t found = FindText(text, separator.string());
    if (found == std::string_view::npos) break;
    parts.push_back(Value::String(text.substr(0, found)));
    text.remove_prefix(found + separator.string().size());
  }
  parts.push_back(Value::String(text));
  return parts;
}

List SplitFromRight(std::string_view text, const Value& separator, int64_t count) {
  const Value mirrored =
      separator.is_absent() ? separator : Value::String(Reverse(separator.string()));
  List parts = Split(Reverse(text), mirrored, count);
  for (Value& part : parts) part = Value::String(Reverse(part.string()));
  std::ranges::reverse(parts);
  return parts;
}

List SplitLines(std::string_view text, bool keep_ends) {
  Meter::Scan(text.size());
  List lines;
  while (!text.empty()) {
    const size_t length =
        text.size() - TrimLeft(text, [](char32_t c) { return !IsLineBreak(c); }).size();
    size_t end = length;
    if (text.substr(end).starts_with("\r\n")) ++end;
    if (end < text.size()) NextCodePoint(text, end);
    lines.push_back(Value::String(text.substr(0, keep_ends ? end : length)));
    text.remove_prefix(end);
  }
  return lines;
}

std::string Replace(std::string_view text, std::string_view from, std::string_view to,
                    int64_t count) {
  std::string replaced;
  for (count = std::max<int64_t>(count, -1); count != 0; --count) {
    const size_t found = FindText(text, from);
    if (found == std::string_view::npos) break;
    AppendText(replaced, text.substr(0, found));
    AppendText(replaced, to);
    text.remove_prefix(found + from.size());
    if (!from.empty()) continue;
    // An empty pattern matches before each character, and at the end.
    if (text.empty()) break;
    size_t next = 0;
    AppendCodePoint(NextCodePoint(text, next), replaced);
    text.remove_prefix(next);
  }
  AppendText(replaced, text);
  return replaced;
}

std::string Reverse(std::string_view text) {
  Meter::Scan(text.size());
  std::string reversed;
  for (size_t position = text.size(); position > 0;) {
    AppendCodePoint(PreviousCodePoint(text, position), reversed);
  }
  return reversed;
}

std::string Recase(std::string_view text, Casing casing) {
  Meter::Scan(text.size());
  std::string recased;
  bool upper = casing != Casing::kLower;
  for (size_t position = 0; position < text.size();) {
    const auto c = static_cast<utf8proc_int32_t>(NextCodePoint(text, position));
    if (upper && c == U'ß') {
      recased += casing == Casing::kUpper ? "SS" : "Ss";
    } else {
      AppendCodePoint(upper ? utf8proc_toupper(c) : utf8proc_tolower(c), recased);
    }
    upper = IsUpperAfter(c, casing);
  }
  return recased;
}

}  // namespace spillway::jinja
