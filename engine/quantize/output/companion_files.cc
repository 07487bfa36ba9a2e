#include "engine/quantize/output/companion_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/json_fields.h"
#include "engine/checkpoint/io/watched_file.h"
#include "engine/quantize/output/output_file.h"
#include "engine/text/text_file.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

using NamePatterns = std::initializer_list<const char*>;

// Follows links, since the files in the Hugging Face cache are links.
std::vector<fs::path> FilesNamed(const fs::path& folder, NamePatterns patterns) {
  std::vector<fs::path> files = ListFolder(folder);
  std::erase_if(files, [&](const fs::path& file) {
    const auto matches = [&](const char* pattern) {
      return fnmatch(pattern, file.filename().c_str(), FNM_CASEFOLD) == 0;
    };
    std::error_code dangling;
    return std::ranges::none_of(patterns, matches) || !fs::is_regular_file(file, dangling);
  });
  return files;
}

// Writes new files, so as not to copy read-only modes. A file that is already in `folder` stays.
absl::Status CopyFilesNamed(const fs::path& source, NamePatterns patterns, const fs::path& folder) {
  for (const fs::path& path : FilesNamed(source, patterns)) {
    if (EntryExists(folder / path.filename())) continue;
    std::error_code error;
    fs::create_directory(folder, error);
    if (error) return CannotWrite(folder, error);
    SPILLWAY_ASSIGN_OR_RETURN(const auto file, WatchedFile::Open(path));
    std::string content(file->size(), '\0');
    SPILLWAY_RETURN_IF_ERROR(file->Read(0, content.size(), content.data()));
    SPILLWAY_RETURN_IF_ERROR(WriteTextFile(folder / path.filename(), content));
  }
  return absl::OkStatus();
}

// Returns JSON null if there is no template.
nlohmann::json TemplateInTokenizerConfig(const fs::path& folder) {
  const absl::StatusOr<nlohmann::json> config = ReadJsonSettings(folder / "tokenizer_config.json");
  return config.ok() ? JsonFields(*config).Value("chat_template") : nlohmann::json();
}

absl::Status CopyChatTemplates(const SourceFolders& source, const fs::path& tokenizer_folder,
                               const fs::path& folder) {
  const NamePatterns names = {"chat_template.jinja", "chat_template.json"};
  const bool is_own = source.base.empty() || !FilesNamed(source.model, names).empty() ||
                      !TemplateInTokenizerConfig(source.model).is_null();
  const fs::path& origin = is_own ? source.model : source.base;
  SPILLWAY_RETURN_IF_ERROR(CopyFilesNamed(origin, names, folder));
  SPILLWAY_RETURN_IF_ERROR(
      CopyFilesNamed(origin / kMoreTemplates, {"*.jinja"}, folder / kMoreTemplates));
  if (origin == tokenizer_folder || !FilesNamed(origin, names).empty()) return absl::OkStatus();

  // The template is in a tokenizer_config.json that is not copied, so it gets a file of its own.
  const nlohmann::json setting = TemplateInTokenizerConfig(origin);
  if (setting.is_null()) return absl::OkStatus();
  if (setting.is_string()) {
    return WriteTextFile(folder / "chat_template.jinja", setting.get<std::string>());
  }
  return WriteTextFile(folder / "chat_template.json",
                       fmt::format("{{\"chat_template\": {}}}\n", setting.dump()));
}

}  // namespace

absl::Status CopyCompanionFiles(const SourceFolders& source, const fs::path& folder) {
  // A tokenizer's files only make sense together.
  const bool has_tokenizer =
      !FilesNamed(source.model, {"tokenizer.json", "tokenizer.model", "vocab.json"}).empty();
  const fs::path& tokenizer = has_tokenizer || source.base.empty() ? source.model : source.base;
  SPILLWAY_RETURN_IF_ERROR(CopyFilesNamed(
      tokenizer,
      {"tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json",
       "added_tokens.json", "vocab.json", "merges.txt", "tokenization_*.py", "*.tiktoken"},
      folder));
  SPILLWAY_RETURN_IF_ERROR(CopyChatTemplates(source, tokenizer, folder));
  for (const fs::path& origin : {source.model, source.base}) {
    // config.json's auto_map may name the Python files.
    SPILLWAY_RETURN_IF_ERROR(
        CopyFilesNamed(origin,
                       {"generation_config.json", "*processor_config.json", "configuration_*.py",
                        "modeling_*.py", "licen[cs]e*", "notice*", "use_policy*", "copying*"},
                       folder));
  }
  return absl::OkStatus();
}

}  // namespace spillway
