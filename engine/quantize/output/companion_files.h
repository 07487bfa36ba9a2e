#pragma once

#include <filesystem>

#include "base/status.h"
#include "engine/quantize/output/module_rules.h"
#include "engine/quantize/output/output_format.h"

namespace spillway {

// The folders from which the config, tokenizer and template come. `base` may be empty, and
// supplies only what `model` lacks.
struct SourceFolders {
  std::filesystem::path model;
  std::filesystem::path base;
};

inline constexpr const char* kMoreTemplates = "additional_chat_templates";

// Copies what a model needs beside its weights and config.json: the tokenizer, chat templates,
// generation and preprocessor settings, and its licence. Each comes from where serving takes it.
absl::Status CopyCompanionFiles(const SourceFolders& source, const std::filesystem::path& folder);

// Writes the source's config.json with the new settings in place of any old ones, under
// kUnverifiedFolder, and for GPTQ also quantize_config.json. `format.act_order` says whether any
// matrix has scattered groups.
absl::Status WriteConfigs(const std::filesystem::path& folder, const SourceFolders& source,
                          const OutputFormat& format, const WrittenModules& modules);

}  // namespace spillway
