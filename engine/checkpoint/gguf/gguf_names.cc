#include "engine/checkpoint/gguf/gguf_names.h"

#include <fmt/core.h>

#include <charconv>

#include "absl/strings/ascii.h"

namespace spillway {
namespace {

std::string GgufPartFile(std::string_view stem, int number, int count) {
  return fmt::format("{}-{:05}-of-{:05}.gguf", stem, number, count);
}

}  // namespace

std::optional<GgufPartName> ParseGgufPartName(std::string_view name) {
  constexpr size_t kTailSize = std::string_view("-00001-of-00004.gguf").size();
  if (name.size() < kTailSize) return std::nullopt;
  GgufPartName part{std::string(name.substr(0, name.size() - kTailSize))};
  const char* tail = name.data() + part.stem.size();
  std::from_chars(tail + 1, tail + 6, part.number);
  std::from_chars(tail + 10, tail + 15, part.count);
  if (part.number < 1 || part.number > part.count) return std::nullopt;
  if (GgufPartFile(part.stem, part.number, part.count) != name) return std::nullopt;
  return part;
}

std::vector<std::string> GgufPartNames(std::string_view name) {
  const std::optional<GgufPartName> part = ParseGgufPartName(name);
  if (!part) return {std::string(name)};
  std::vector<std::string> names;
  for (int number = 1; number <= part->count; ++number) {
    names.push_back(GgufPartFile(part->stem, number, part->count));
  }
  return names;
}

bool HasGgufSuffix(std::string_view name) {
  return absl::AsciiStrToLower(std::string(name)).ends_with(".gguf");
}

bool NamesGgufModel(std::string_view name) {
  const std::string file = absl::AsciiStrToLower(std::string(name.substr(name.rfind('/') + 1)));
  // Models also have "imatrix" in their names, but before the quantization.
  return HasGgufSuffix(file) && !file.starts_with('.') && !file.starts_with("imatrix") &&
         !file.ends_with(".imatrix.gguf") && file.find("mmproj") == std::string::npos;
}

}  // namespace spillway
