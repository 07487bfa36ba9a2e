// The methods of strings, lists and mappings. As in Jinja2's sandbox, none modifies its object.

#include <algorithm>

#include "engine/text/jinja/builtins/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/jinja/values/containers.h"
#include "engine/text/jinja/values/operators.h"
#include "engine/text/jinja/values/printing.h"
#include "engine/text/jinja/values/strings.h"

namespace spillway::jinja {
namespace {

template <Side kSide>
Value StripMethod(const Value& self, const Arguments& arguments) {
  return self.Substring(Strip(self.string(), arguments.Get(0), kSide));
}

template <Casing kCasing>
Value CaseMethod(const Value& self, const Arguments& /*arguments*/) {
  return Value::String(ChangeCase(self.traced(), kCasing));
}

template <auto kSplit>
Value SplitMethod(const Value& self, const Arguments& arguments) {
  const int64_t count = arguments.Get(1, "maxsplit", Value::Integer(-1)).integer();
  return Value::FromList(kSplit(self.traced(), arguments.Get(0, "sep"), count));
}

Value SplitLinesMethod(const Value& self, const Arguments& arguments) {
  return Value::FromList(SplitLines(self.traced(), arguments.Get(0, "keepends").truthy()));
}

// The part of a string between the optional second and third arguments.
Value SearchedPart(const Value& self, const Arguments& arguments) {
  if (arguments.positional.size() < 2) return self;
  return GetSlice(self, arguments.Get(1), arguments.Get(2), {});
}

template <Side kSide>
bool HasAffix(const std::string& text, const std::string& affix) {
  Meter::Scan(affix.size());
  return kSide == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value HasAffixMethod(const Value& self, const Arguments& arguments) {
  const Value text = SearchedPart(self, arguments);
  const Value wanted = arguments.Get(0);
  for (const Value& affix : wanted.is_list() ? wanted.list() : List{wanted}) {
    if (HasAffix<kSide>(text.string(), affix.string())) return Value::Bool(true);
  }
  return Value::Bool(false);
}

template <Side kSide>
Value RemoveAffixMethod(const Value& self, const Arguments& arguments) {
  const Value affix = arguments.Get(0);
  if (!HasAffix<kSide>(self.string(), affix.string())) return self;
  const size_t size = affix.string().size();
  const std::string_view text = self.string();
  return self.Substring(text.substr(kSide == Side::kLeft ? size : 0, text.size() - size));
}

template <Side kSide>
Value FindMethodFrom(const Value& self, const Arguments& arguments) {
  const Value searched = SearchedPart(self, arguments);
  const Value wanted = arguments.Get(0);
  const std::string_view text = searched.string();
  const std::string_view part = wanted.string();
  size_t found = kSide == Side::kLeft
                     ? FindText(text, part)
                     : FindText(Reverse(searched.traced()).str(), Reverse(wanted.traced()).str());
  if (found == std::string_view::npos) return Value::Integer(-1);
  if (kSide == Side::kRight) found = text.size() - found - part.size();
  const Value start = arguments.Get(1);
  const int64_t skipped = start.is_absent() ? 0 : LengthOf(GetSlice(self, {}, start, {}));
  return Value::Integer(skipped + CountCharacters(text.substr(0, found)));
}

Value CountTextMethod(const Value& self, const Arguments& arguments) {
  const List parts = Split(SearchedPart(self, arguments).traced(), arguments.Get(0), -1);
  return Value::Integer(std::ssize(parts) - 1);
}

Value ReplaceMethod(const Value& self, const Arguments& arguments) {
  return Value::String(Replace(self.traced(), arguments.Get(0).string(), arguments.Get(1).traced(),
                               arguments.Get(2, "count", Value::Integer(-1)).integer()));
}

Value JoinMethod(const Value& self, const Arguments& arguments) {
  return ApplyFilter("join", arguments.Get(0), {.positional = {self}});
}

Value FormatMethod(const Value& self, const Arguments& arguments) {
  return Value::String(FormatWithBraces(self.traced(), arguments));
}

Value IsDigitMethod(const Value& self, const Arguments& /*arguments*/) {
  const Value digits = Value::String("0123456789");
  return Value::Bool(self.truthy() && Strip(self.string(), digits, Side::kLeft).empty());
}

Value IsSpaceMethod(const Value& self, const Arguments& /*arguments*/) {
  return Value::Bool(self.truthy() && Strip(self.string(), {}, Side::kLeft).empty());
}

Value CountItemsMethod(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.Get(0);
  return Value::Integer(
      std::ranges::count_if(self.list(), [&](const Value& item) { return Equal(item, wanted); }));
}

Value IndexMethod(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.Get(0);
  for (int64_t i = 0; i < std::ssize(self.list()); ++i) {
    if (Equal(self.list()[i], wanted)) return Value::Integer(i);
  }
  Fail("the item is not in the list");
}

Value GetMethod(const Value& self, const Arguments& arguments) {
  const Value* value = FindEntry(self.dict(), arguments.Get(0));
  return value == nullptr ? arguments.Get(1, "", Value::None()) : *value;
}

Value ItemsMethod(const Value& self, const Arguments& /*arguments*/) {
  return Value::FromList(PairsOf(self.dict()));
}

Value KeysMethod(const Value& self, const Arguments& /*arguments*/) { return ItemsOf(self); }

Value ValuesMethod(const Value& self, const Arguments& /*arguments*/) {
  List values;
  for (const auto& [key, value] : self.dict()) values.push_back(value);
  return Value::FromList(std::move(values));
}

constexpr Builtin kStringMethods[] = {
    {"capitalize", CaseMethod<Casing::kCapitalized>},
    {"count", CountTextMethod},
    {"endswith", HasAffixMethod<Side::kRight>},
    {"find", FindMethodFrom<Side::kLeft>},
    {"format", FormatMethod},
    {"isdigit", IsDigitMethod},
    {"isspace", IsSpaceMethod},
    {"join", JoinMethod},
    {"lower", CaseMethod<Casing::kLower>},
    {"lstrip", StripMethod<Side::kLeft>},
    {"removeprefix", RemoveAffixMethod<Side::kLeft>},
    {"removesuffix", RemoveAffixMethod<Side::kRight>},
    {"replace", ReplaceMethod},
    {"rfind", FindMethodFrom<Side::kRight>},
    {"rsplit", SplitMethod<SplitFromRight>},
    {"rstrip", StripMethod<Side::kRight>},
    {"split", SplitMethod<Split>},
    {"splitlines", SplitLinesMethod},
    {"startswith", HasAffixMethod<Side::kLeft>},
    {"strip", StripMethod<Side::kBoth>},
    {"title", CaseMethod<Casing::kTitleAfterNonLetters>},
    {"upper", CaseMethod<Casing::kUpper>},
};

constexpr Builtin kListMethods[] = {{"count", CountItemsMethod}, {"index", IndexMethod}};

constexpr Builtin kDictMethods[] = {
    {"get", GetMethod}, {"items", ItemsMethod}, {"keys", KeysMethod}, {"values", ValuesMethod}};

}  // namespace

const Builtin* FindMethod(const Value& self, std::string_view name) {
  if (self.is_string()) return FindBuiltin(kStringMethods, name);
  if (self.is_list()) return FindBuiltin(kListMethods, name);
  return self.is_dict() ? FindBuiltin(kDictMethods, name) : nullptr;
}

}  // namespace spillway::jinja
