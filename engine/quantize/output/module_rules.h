#pragma once

// Compact config entries that tell other programs which modules are dense, or differ from the rest.
// Those programs match names in different ways, and some rename the start of a path, so the entries
// name a path's end.

#include <optional>
#include <string>
#include <vector>

#include "engine/quantize/methods/precision.h"

namespace spillway {

struct WrittenModule {
  std::string name;
  std::optional<Precision> precision;  // nothing if dense
};

using WrittenModules = std::vector<WrittenModule>;

// Entries that, as substrings or as suffixes, match every dense module and no packed one.
std::vector<std::string> NamesOfDenseModules(const WrittenModules& modules);
// The same for the packed modules. Empty if every module in the layers is packed, which readers
// then assume.
std::vector<std::string> NamesOfPackedModules(const WrittenModules& modules);

// Regular expressions, in place of names, for the modules that are not at the usual precision.
// They are matched from the start of a path, and those that overlap agree.
WrittenModules PatternsOfUnusualModules(const WrittenModules& modules, Precision usual);

// One packed module for each of transformers' tags, which stand for a module in every layer:
// "self_attn.q_proj".
WrittenModules TagsOfPackedModules(const WrittenModules& modules);

}  // namespace spillway
