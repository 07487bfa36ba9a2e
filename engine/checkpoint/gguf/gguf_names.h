#pragma once

// What a GGUF file's name says about it, in a folder or in a hub's listing.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace spillway {

// "model-Q8_0-00002-of-00004.gguf" is number 2 of 4 parts with the stem "model-Q8_0".
struct GgufPartName {
  std::string stem;
  int number = 0;  // from 1
  int count = 0;
};

// Returns nothing for a file that is not named as a part.
std::optional<GgufPartName> ParseGgufPartName(std::string_view name);
// All the files of the model that `name` belongs to, in order. `name` may begin with folders.
std::vector<std::string> GgufPartNames(std::string_view name);

bool HasGgufSuffix(std::string_view name);
// False for what is published beside a model, such as vision projectors and importance matrices.
bool NamesGgufModel(std::string_view name);

}  // namespace spillway
