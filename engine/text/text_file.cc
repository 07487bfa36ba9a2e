#include "engine/text/text_file.h"

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "engine/checkpoint/lenient_json.h"

namespace spillway {

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& file) {
  constexpr size_t kMaxBytes = size_t{256} << 20;
  std::string text;
  const std::error_code error = ReadFile(file, kMaxBytes, text);
  if (error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory) {
    return absl::NotFoundError(fmt::format("{} does not exist; check the path", file.string()));
  }
  if (error == std::errc::permission_denied) {
    return InvalidArgument("cannot read {}; check its permissions", file.string());
  }
  if (error) {
    return InvalidArgument("{} is not a readable file of at most {} MiB; check the path",
                           file.string(), kMaxBytes >> 20);
  }
  if (text.starts_with("version https://git-lfs")) {
    return InvalidArgument("{} is a Git LFS pointer; run `git lfs pull` in its folder",
                           file.string());
  }
  // Windows editors write a byte order mark, which would otherwise start every prompt.
  if (constexpr std::string_view kMark = "\xEF\xBB\xBF"; text.starts_with(kMark)) {
    text.erase(0, kMark.size());
  }
  return text;
}

absl::StatusOr<nlohmann::json> ParseJsonSettings(std::string_view text, std::string_view name) {
  nlohmann::json settings = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!settings.is_object()) {
    // Python writes Infinity for a model_max_length without a limit.
    if (auto lenient = ParseLenientJsonObject(text); lenient.ok()) return lenient;
    return InvalidArgument("{} is not a JSON object; download it again", name);
  }
  return absl::StatusOr<nlohmann::json>(absl::in_place, std::move(settings));
}

absl::StatusOr<nlohmann::json> ReadJsonSettings(const std::filesystem::path& file) {
  const absl::StatusOr<std::string> text = ReadTextFile(file);
  if (absl::IsNotFound(text.status())) return ParseJsonSettings("{}", file.string());
  if (!text.ok()) return text.status();
  return ParseJsonSettings(*text, file.string());
}

}  // namespace spillway
