#include "engine/text/jinja/values/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "engine/text/jinja/error.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/utf8.h"

namespace spillway::jinja {
namespace {

List SplitAtSpaces(const TracedText& whole, int64_t count) {
  List parts;
  for (std::string_view text = TrimLeft(whole.str(), IsPythonSpace); !text.empty(); --count) {
    const std::string_view rest =
        count == 0 ? "" : TrimLeft(text, [](char32_t c) { return !IsPythonSpace(c); });
    parts.push_back(Value::String(whole.Copy(text.substr(0, text.size() - rest.size()))));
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

List Split(const TracedText& text, const Value& separator, int64_t count) {
  Meter::Scan(text.size());
  count = std::max<int64_t>(count, -1);
  if (separator.is_absent()) return SplitAtSpaces(text, count);
  if (separator.string().empty()) Fail("cannot split at an empty separator");
  List parts;
  std::string_view rest = text.str();
  for (; count != 0; --count) {
    const size_t found = FindText(rest, separator.string());
    if (found == std::string_view::npos) break;
    parts.push_back(Value::String(text.Copy(rest.substr(0, found))));
    rest.remove_prefix(found + separator.string().size());
  }
  parts.push_back(Value::String(text.Copy(rest)));
  return parts;
}

List SplitFromRight(const TracedText& text, const Value& separator, int64_t count) {
  const Value mirrored =
      separator.is_absent() ? separator : Value::String(Reverse(separator.traced()));
  List parts = Split(Reverse(text), mirrored, count);
  for (Value& part : parts) part = Value::String(Reverse(part.traced()));
  std::ranges::reverse(parts);
  return parts;
}

List SplitLines(const TracedText& text, bool keep_ends) {
  Meter::Scan(text.size());
  List lines;
  for (std::string_view rest = text.str(); !rest.empty();) {
    const size_t length =
        rest.size() - TrimLeft(rest, [](char32_t c) { return !IsLineBreak(c); }).size();
    size_t end = length;
    if (rest.substr(end).starts_with("\r\n")) ++end;
    if (end < rest.size()) NextCodePoint(rest, end);
    lines.push_back(Value::String(text.Copy(rest.substr(0, keep_ends ? end : length))));
    rest.remove_prefix(end);
  }
  return lines;
}

TracedText Replace(const TracedText& text, std::string_view from, const TracedText& to,
                   int64_t count) {
  TracedText replaced;
  std::string_view rest = text.str();
  for (count = std::max<int64_t>(count, -1); count != 0; --count) {
    const size_t found = FindText(rest, from);
    if (found == std::string_view::npos) break;
    AppendPart(replaced, text, rest.substr(0, found));
    AppendPart(replaced, to, to.str());
    rest.remove_prefix(found + from.size());
    if (!from.empty()) continue;
    // An empty pattern matches before each character, and at the end.
    if (rest.empty()) break;
    size_t next = 0;
    NextCodePoint(rest, next);
    AppendPart(replaced, text, rest.substr(0, next));
    rest.remove_prefix(next);
  }
  AppendPart(replaced, text, rest);
  return replaced;
}

TracedText Reverse(const TracedText& text) {
  Meter::Scan(text.size());
  TracedText reversed;
  for (std::string_view rest = text.str(); !rest.empty();) {
    size_t start = rest.size();
    PreviousCodePoint(rest, start);
    AppendPart(reversed, text, rest.substr(start));
    rest = rest.substr(0, start);
  }
  return reversed;
}

TracedText ChangeCase(const TracedText& text, Casing casing) {
  Meter::Scan(text.size());
  TracedText changed;
  bool upper = casing != Casing::kLower;
  for (std::string_view rest = text.str(); !rest.empty();) {
    size_t length = 0;
    const auto c = static_cast<utf8proc_int32_t>(NextCodePoint(rest, length));
    std::string character;
    if (upper && c == U'ß') {
      character = casing == Casing::kUpper ? "SS" : "Ss";
    } else {
      AppendCodePoint(upper ? utf8proc_toupper(c) : utf8proc_tolower(c), character);
    }
    AppendText(changed, character, text.OriginOf(rest.substr(0, length)));
    rest.remove_prefix(length);
    upper = IsUpperAfter(c, casing);
  }
  return changed;
}

}  // namespace spillway::jinja
