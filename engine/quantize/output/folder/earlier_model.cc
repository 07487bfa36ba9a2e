#include "engine/quantize/output/folder/earlier_model.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "engine/models/open_model.h"
#include "engine/quantize/output/companion_files.h"
#include "engine/quantize/output/folder/work_folder.h"

namespace spillway {
namespace {

// Only names that transformers or a quantizer gives, so that none matches a file of the user's.
constexpr std::array kModelFilePatterns = {
    "config.json", "generation_config.json", "quantize_config.json", "quant_config.json",
    "quantization_config.json", "preprocessor_config.json", "processor_config.json",
    "video_preprocessor_config.json",
    // The tokenizer and its template.
    "tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json",
    "added_tokens.json", "vocab.json", "merges.txt", "chat_template.jinja", "chat_template.json",
    // The weights.
    "model.safetensors", "model.safetensors.index.json",
    "model-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].safetensors", "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "pytorch_model-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].bin"};

}  // namespace

std::vector<std::filesystem::path> FilesOfEarlierModel(const std::filesystem::path& folder) {
  // Weights under any other name count only if they really are this model's.
  const absl::StatusOr<OpenedModel> model = OpenModel(folder);
  const OpenFiles weights = model.ok() ? model->stored->files : OpenFiles();
  std::vector<std::filesystem::path> files;
  for (const std::filesystem::path& entry : EntriesOfFolder(folder)) {
    const auto matches = [&](const char* pattern) {
      return fnmatch(pattern, entry.filename().c_str(), 0) == 0;
    };
    if (!IsRealFolder(entry)) {
      if (std::ranges::any_of(kModelFilePatterns, matches) || matches(kMoreTemplates) ||
          std::ranges::count(weights, entry, &OpenFile::path) > 0) {
        files.push_back(entry);
      }
    } else if (matches(kMoreTemplates)) {
      for (const std::filesystem::path& inner : EntriesOfFolder(entry)) {
        if (inner.extension() == ".jinja" && !IsRealFolder(inner)) files.push_back(inner);
      }
    }
  }
  return files;
}

}  // namespace spillway
