#pragma once

// Jinja's filters, tests, methods and global functions. An unknown name is an Error only when it is
// evaluated, so a branch that a request never takes does no harm.

#include <span>
#include <string_view>

#include "engine/text/jinja/values/value.h"

namespace spillway::jinja {

struct Builtin {
  std::string_view name;
  Value (*apply)(const Value& self, const Arguments& arguments);
};

// Returns null if the table lacks the name.
inline const Builtin* FindBuiltin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

Value ApplyFilter(std::string_view name, const Value& self, const Arguments& arguments);
bool ApplyTest(std::string_view name, const Value& self, const Arguments& arguments);

const Builtin* FindSequenceFilter(std::string_view name);
const Builtin* FindMethod(const Value& self, std::string_view name);
// A global function, which ignores `self`.
const Builtin* FindFunction(std::string_view name);

// The entries that `dict(...)` and `namespace(...)` are called with.
Dict EntriesOf(const Arguments& arguments);

}  // namespace spillway::jinja
