// The filters of lists and mappings.

#include <algorithm>

#include "engine/text/jinja/builtins/builtins.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/jinja/values/containers.h"
#include "engine/text/jinja/values/operators.h"
#include "engine/text/jinja/values/printing.h"
#include "engine/text/jinja/values/strings.h"

namespace spillway::jinja {
namespace {

Value Generator(List items) { return Value::FromList(std::move(items), Value::Kind::kGenerator); }

// Follows a path such as "function.name" or "calls.0" in each item. An absent path gives the items.
List AttributesOf(const Value& iterable, const Value& path) {
  List items = ItemsOf(iterable).list();
  Meter::Step(items.size());
  if (path.is_absent()) return items;
  for (Value key : path.is_string() ? Split(path.traced(), Value::String("."), -1) : List{path}) {
    if (key.is_string()) key = ApplyFilter("int", key, {.positional = {key}});
    for (Value& item : items) item = GetItem(item, key);
  }
  return items;
}

List SortKeys(const Value& iterable, const Value& path, const Value& case_sensitive) {
  List keys = AttributesOf(iterable, path);
  if (case_sensitive.truthy()) return keys;
  for (Value& key : keys) {
    if (key.is_string()) key = Value::String(ChangeCase(key.traced(), Casing::kLower));
  }
  return keys;
}

Value SortedBy(const Value& items, const List& keys, bool descending) {
  List sorted;
  for (const size_t index : SortedOrder(keys, descending)) sorted.push_back(items.list()[index]);
  return Value::FromList(std::move(sorted));
}

Value SortFilter(const Value& self, const Arguments& arguments) {
  const List keys =
      SortKeys(self, arguments.Get(2, "attribute"), arguments.Get(1, "case_sensitive"));
  return SortedBy(ItemsOf(self), keys, arguments.Get(0, "reverse").truthy());
}

Value DictSortFilter(const Value& self, const Arguments& arguments) {
  const Value pairs = Value::FromList(PairsOf(self.dict()));
  const bool by_value = Equal(arguments.Get(1, "by"), Value::String("value"));
  const List keys =
      SortKeys(pairs, Value::Integer(by_value ? 1 : 0), arguments.Get(0, "case_sensitive"));
  return SortedBy(pairs, keys, arguments.Get(2, "reverse").truthy());
}

template <bool kLargest>
Value ExtremeFilter(const Value& self, const Arguments& arguments) {
  const List keys =
      SortKeys(self, arguments.Get(1, "attribute"), arguments.Get(0, "case_sensitive"));
  return GetItem(SortedBy(ItemsOf(self), keys, kLargest), Value::Integer(0));
}

Value UniqueFilter(const Value& self, const Arguments& arguments) {
  const Value items = ItemsOf(self);
  const List keys =
      SortKeys(items, arguments.Get(1, "attribute"), arguments.Get(0, "case_sensitive"));
  Dict seen;
  List unique;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (FindEntry(seen, keys[i]) != nullptr) continue;
    seen.emplace_back(keys[i], Value());
    unique.push_back(items.list()[i]);
  }
  return Generator(std::move(unique));
}

// Like `map`, this filter treats any false value, such as none, as an empty list.
template <bool kKeepsPassing, bool kByAttribute>
Value SelectFilter(const Value& self, const Arguments& arguments) {
  if (!self.truthy()) return Generator({});
  const Value items = ItemsOf(self);
  const List tested = AttributesOf(items, kByAttribute ? arguments.Get(0) : Value());
  const Value test = arguments.Get(kByAttribute ? 1 : 0);
  const Arguments test_arguments = arguments.After(kByAttribute ? 2 : 1);
  List kept;
  for (size_t i = 0; i < tested.size(); ++i) {
    const bool passes = test.is_undefined() ? tested[i].truthy()
                                            : ApplyTest(test.string(), tested[i], test_arguments);
    if (passes == kKeepsPassing) kept.push_back(items.list()[i]);
  }
  return Generator(std::move(kept));
}

Value MapFilter(const Value& self, const Arguments& arguments) {
  if (!self.truthy()) return Generator({});
  // map('map', 'map', ...) recurses once for each argument.
  CheckDepth(static_cast<int>(arguments.positional.size()), kMaxNesting);
  const bool by_attribute = arguments.positional.empty();
  List items = AttributesOf(self, by_attribute ? arguments.Named("attribute") : Value());
  const Value fallback = arguments.Named("default");
  const Arguments filter_arguments = arguments.After(1);
  for (Value& item : items) {
    if (!by_attribute) {
      item = ApplyFilter(arguments.positional[0].string(), item, filter_arguments);
    } else if (item.is_undefined() && !fallback.is_absent()) {
      item = fallback;
    }
  }
  return Generator(std::move(items));
}

Value JoinFilter(const Value& self, const Arguments& arguments) {
  const Value separator = arguments.Get(0, "d");
  const List items = AttributesOf(self, arguments.Get(1, "attribute"));
  TracedText text;
  for (const Value& item : items) {
    if (&item != items.data()) AppendValue(text, separator);
    AppendValue(text, item);
  }
  return Value::String(std::move(text));
}

Value SumFilter(const Value& self, const Arguments& arguments) {
  Value sum = arguments.Get(1, "start", Value::Integer(0));
  for (const Value& item : AttributesOf(self, arguments.Get(0, "attribute"))) sum = Add(sum, item);
  return sum;
}

template <int kIndex>
Value ItemFilter(const Value& self, const Arguments& /*arguments*/) {
  return GetItem(ItemsOf(self), Value::Integer(kIndex));
}

Value ItemsFilter(const Value& self, const Arguments& /*arguments*/) {
  return Generator(self.is_undefined() ? List() : PairsOf(self.dict()));
}

Value LengthFilter(const Value& self, const Arguments& /*arguments*/) {
  return Value::Integer(LengthOf(self));
}

Value ListFilter(const Value& self, const Arguments& /*arguments*/) {
  return Value::FromList(ItemsOf(self).list());
}

Value ReverseFilter(const Value& self, const Arguments& /*arguments*/) {
  if (self.is_string()) return Value::String(Reverse(self.traced()));
  List items = ItemsOf(self).list();
  std::ranges::reverse(items);
  return Generator(std::move(items));
}

constexpr Builtin kSequenceFilters[] = {
    {"count", LengthFilter},
    {"dictsort", DictSortFilter},
    {"first", ItemFilter<0>},
    {"items", ItemsFilter},
    {"join", JoinFilter},
    {"last", ItemFilter<-1>},
    {"length", LengthFilter},
    {"list", ListFilter},
    {"map", MapFilter},
    {"max", ExtremeFilter<true>},
    {"min", ExtremeFilter<false>},
    {"reject", SelectFilter<false, false>},
    {"rejectattr", SelectFilter<false, true>},
    {"reverse", ReverseFilter},
    {"select", SelectFilter<true, false>},
    {"selectattr", SelectFilter<true, true>},
    {"sort", SortFilter},
    {"sum", SumFilter},
    {"unique", UniqueFilter},
};

}  // namespace

const Builtin* FindSequenceFilter(std::string_view name) {
  return FindBuiltin(kSequenceFilters, name);
}

}  // namespace spillway::jinja
