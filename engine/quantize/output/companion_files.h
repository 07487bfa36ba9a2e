#pragma once

#include <filesystem>

#include "base/status.h"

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

}  // namespace spillway
