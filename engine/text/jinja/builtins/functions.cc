// The global functions of Jinja, and those that transformers adds.

#include <array>
#include <ctime>

#include "engine/text/jinja/builtins/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/jinja/values/containers.h"
#include "engine/text/jinja/values/printing.h"

namespace spillway::jinja {
namespace {

Value RangeFunction(const Value& /*self*/, const Arguments& arguments) {
  constexpr size_t kMaxItems = 100'000;  // as in Jinja2's sandbox
  const bool has_start = arguments.positional.size() > 1;
  const int64_t stop = arguments.Get(has_start ? 1 : 0).integer();
  const int64_t step = arguments.Get(2, "", Value::Integer(1)).integer();
  if (step == 0) Fail("a range's step is zero");
  List items;
  int64_t next = has_start ? arguments.Get(0).integer() : 0;
  while (step > 0 ? next < stop : next > stop) {
    if (items.size() == kMaxItems) Fail("over the limit of {} items in a range", kMaxItems);
    items.push_back(Value::Integer(next));
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return Value::FromList(std::move(items));
}

Value DictFunction(const Value& /*self*/, const Arguments& arguments) {
  return Value::FromDict(EntriesOf(arguments));
}

Value RaiseFunction(const Value& /*self*/, const Arguments& arguments) {
  throw RaisedError(ToStringValue(arguments.Get(0, "message")).string());
}

Value NowFunction(const Value& /*self*/, const Arguments& arguments) {
  const Value format = arguments.Get(0, "format");
  Meter::Scan(format.string().size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> text{};
  const size_t size = std::strftime(text.data(), text.size(), format.string().c_str(), &local);
  return Value::String(TracedText({text.data(), size}, format.traced().OriginOf(format.string())));
}

constexpr Builtin kFunctions[] = {
    {"dict", DictFunction},
    {"raise_exception", RaiseFunction},
    {"range", RangeFunction},
    {"strftime_now", NowFunction},
};

}  // namespace

const Builtin* FindFunction(std::string_view name) { return FindBuiltin(kFunctions, name); }

Dict EntriesOf(const Arguments& arguments) {
  const Value source = arguments.Get(0);
  Dict entries = source.is_dict() ? source.dict() : Dict();
  if (!source.is_dict() && !source.is_undefined()) {
    for (const Value& pair : source.list()) {
      if (pair.list().size() != 2) Fail("a mapping is made of pairs");
      SetEntry(entries, pair.list()[0], pair.list()[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) {
    // The name may have come from a client's mapping, through **.
    SetEntry(entries, Value::String(TracedText(name, Origin::kClient)), value);
  }
  return entries;
}

}  // namespace spillway::jinja
