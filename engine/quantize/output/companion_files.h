#pragma once

#include <filesystem>

#include "engine/quantize/output/checkpoint_writer.h"

namespace spillway {

inline constexpr const char* kMoreTemplates = "additional_chat_templates";

// Copies what a model needs beside its weights and config.json: the tokenizer, chat templates,
// generation and preprocessor settings, and its licence. Each comes from where serving takes it.
absl::Status CopyCompanionFiles(const SourceFolders& source, const std::filesystem::path& folder);

}  // namespace spillway
