#pragma once

#include "server/cli/loading/model_files.h"

namespace spillway {

// Loads a new folder's tokenizer, template and generation defaults as a server would, and checks
// that they are those of its source, of which `source_text` was loaded from `source`.
absl::Status CheckWrittenText(const std::filesystem::path& folder, const ModelPaths& source,
                              const ServedModel& source_text);

}  // namespace spillway
