#pragma once

#include <filesystem>

#include "engine/quantize/output/companion_files.h"
#include "engine/quantize/output/module_rules.h"
#include "engine/quantize/output/output_format.h"

namespace spillway {

// Writes the source's config.json with the new settings in place of any old ones, under
// kUnverifiedFolder, and for GPTQ also quantize_config.json. `format.act_order` says whether any
// matrix has scattered groups.
absl::Status WriteConfigs(const std::filesystem::path& folder, const SourceFolders& source,
                          const OutputFormat& format, const WrittenModules& modules);

}  // namespace spillway
