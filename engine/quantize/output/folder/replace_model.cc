#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <vector>

#include "base/file.h"
#include "engine/checkpoint/weights_names.h"
#include "engine/models/open_model.h"
#include "engine/quantize/output/companion_files.h"
#include "engine/quantize/output/folder/staged_folder.h"
#include "engine/quantize/output/folder/work_folder.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

// Only names that transformers or a quantizer gives, so that none matches a file of the user's.
constexpr std::array kModelFilePatterns = {
    "config.json", "generation_config.json", "quantize_config.json", "quant_config.json",
    "quantization_config.json", "hf_quant_config.json", "preprocessor_config.json",
    "processor_config.json", "video_preprocessor_config.json",
    // The tokenizer and its template.
    "tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json",
    "added_tokens.json", "vocab.json", "merges.txt", "chat_template.jinja", "chat_template.json",
    // The weights.
    "model.safetensors", "model.safetensors.index.json",
    "model-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].safetensors", "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "pytorch_model-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].bin"};

// The files that make up the model in a folder: its config, weights, tokenizer and templates. Any
// of them could change a new model there. Everything else is the user's.
std::vector<fs::path> FilesOfEarlierModel(const fs::path& folder) {
  // Weights under any other name count only if they really are this model's.
  const absl::StatusOr<OpenedModel> model = OpenModel(folder);
  // A GGUF file cannot change the new model, and was not written here.
  const WatchedFiles weights =
      model.ok() && !model->from_gguf ? model->stored->files : WatchedFiles();
  std::vector<fs::path> files;
  for (const fs::path& entry : ListFolder(folder)) {
    const auto matches = [&](const char* pattern) {
      return fnmatch(pattern, entry.filename().c_str(), 0) == 0;
    };
    if (!IsRealFolder(entry)) {
      if (std::ranges::any_of(kModelFilePatterns, matches) || matches(kMoreTemplates) ||
          std::ranges::count(weights, entry, &WatchedFile::path) > 0) {
        files.push_back(entry);
      }
    } else if (matches(kMoreTemplates)) {
      for (const fs::path& inner : ListFolder(entry)) {
        if (inner.extension() == ".jinja" && !IsRealFolder(inner)) files.push_back(inner);
      }
    }
  }
  return files;
}

bool HaveSameBytes(const fs::path& first, const fs::path& second) {
  using Bytes = std::istreambuf_iterator<char>;
  std::ifstream left(first, std::ios::binary);
  std::ifstream right(second, std::ios::binary);
  return left && right && fs::is_regular_file(second) &&
         std::equal(Bytes(left), Bytes(), Bytes(right), Bytes());
}

fs::path UnusedOldName(fs::path file) {
  while (EntryExists(file)) file += ".old";
  return file;
}

using Renames = std::vector<std::pair<fs::path, fs::path>>;

// Adds the renames that move what `source` holds into `target`. Folders of one name are merged.
void AddMovesInto(const fs::path& source, const fs::path& target, Renames& renames) {
  for (const fs::path& entry : ListFolder(source)) {
    const fs::path place = target / entry.filename();
    if (IsRealFolder(entry) && IsRealFolder(place)) {
      AddMovesInto(entry, place, renames);
    } else {
      renames.emplace_back(entry, place);
    }
  }
}

// Performs all of the renames or, after a failure, undoes them.
std::error_code RenameAll(const Renames& renames) {
  std::error_code error;
  for (size_t done = 0; done < renames.size(); ++done) {
    fs::rename(renames[done].first, renames[done].second, error);
    if (!error) continue;
    while (done-- > 0) std::rename(renames[done].second.c_str(), renames[done].first.c_str());
    break;
  }
  return error;
}

// The target must not load as a model halfway, so the old config.json leaves first and the new one
// arrives last.
Renames PlanReplacement(const fs::path& staged, const fs::path& target, const fs::path& old) {
  Renames arriving;
  AddMovesInto(staged, target, arriving);
  std::ranges::partition(
      arriving, [](const auto& rename) { return rename.first.filename() != "config.json"; });
  std::vector<fs::path> leaving = FilesOfEarlierModel(target);
  Renames renames;
  // Another file in the way may be a licence that the user has edited, so it is kept as ".old".
  // Even an identical one is only moved, so that a failure can bring it back.
  for (const auto& [source, place] : arriving) {
    if (!EntryExists(place) || IsRealFolder(place) || std::ranges::count(leaving, place) > 0) {
      continue;
    }
    if (HaveSameBytes(source, place)) {
      leaving.push_back(place);
    } else {
      renames.emplace_back(place, UnusedOldName(place));
    }
  }
  std::ranges::partition(leaving,
                         [](const fs::path& file) { return file.filename() == "config.json"; });
  for (const fs::path& file : leaving) {
    renames.emplace_back(file, old / std::to_string(renames.size()));
  }
  renames.insert(renames.end(), arriving.begin(), arriving.end());
  return renames;
}

}  // namespace

std::error_code ReplaceModelFiles(const fs::path& staged, const fs::path& target,
                                  const fs::path& old) {
  const Renames renames = PlanReplacement(staged, target, old);
  std::error_code error;
  fs::create_directory(old, error);
  // If the process is killed, this marker makes the loader refuse the folder and lets --overwrite
  // replace it.
  const fs::path marker = target / kUnverifiedFolder;
  const bool marked = !error && fs::create_directory(marker, error);
  if (!error) error = RenameAll(renames);
  std::error_code ignored;
  if (!error || marked) fs::remove_all(marker, ignored);
  if (!error) rmdir((target / kMoreTemplates).c_str());  // if nothing is left in it
  return error;
}

}  // namespace spillway
