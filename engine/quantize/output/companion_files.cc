#include "engine/quantize/output/companion_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/checkpoint/mapped_file.h"
#include "engine/quantize/output/descriptor.h"
#include "engine/quantize/output/output_file.h"
#include "engine/text/text_file.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

using NamePatterns = std::initializer_list<const char*>;

// Follows links, of which the hub's cache is made.
std::vector<fs::path> FilesNamed(const fs::path& folder, NamePatterns patterns) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const auto matches = [&](const char* pattern) {
      return fnmatch(pattern, entry->path().filename().c_str(), FNM_CASEFOLD) == 0;
    };
    std::error_code dangling;
    if (std::ranges::any_of(patterns, matches) && entry->is_regular_file(dangling)) {
      files.push_back(entry->path());
    }
  }
  return files;
}

// As new files, since the source's may be read-only. One that is there already stays.
absl::Status CopyFilesNamed(const fs::path& source, NamePatterns patterns, const fs::path& folder) {
  for (const fs::path& path : FilesNamed(source, patterns)) {
    if (IsListed(folder / path.filename())) continue;
    std::error_code error;
    fs::create_directory(folder, error);
    if (error) return CannotWrite(folder, error);
    SPILLWAY_ASSIGN_OR_RETURN(const auto file, OpenFile::Open(path));
    std::string content(file->size(), '\0');
    SPILLWAY_RETURN_IF_ERROR(file->Read(0, content.size(), content.data()));
    SPILLWAY_RETURN_IF_ERROR(WriteTextFile(folder / path.filename(), content));
  }
  return absl::OkStatus();
}

// Null if there is none.
nlohmann::json TemplateInTokenizerConfig(const fs::path& folder) {
  const absl::StatusOr<nlohmann::json> config = ReadJsonSettings(folder / "tokenizer_config.json");
  return config.ok() ? SettingOf(*config, "chat_template") : nlohmann::json();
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

  // The template is in a tokenizer_config.json that stays behind.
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
