#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "kernels/api/status.h"
#include "server/service/request.h"

namespace spillway {

// What a model's authors chose for the settings that a request leaves out.
struct GenerationDefaults {
  SamplingOptions sampling;
  std::optional<int64_t> max_tokens;
  TokenIds eos_tokens;
};

// Reads generation_config.json, and config.json if that names no end-of-sequence token. Either may
// be absent.
absl::StatusOr<GenerationDefaults> LoadGenerationDefaults(const std::filesystem::path& folder);

}  // namespace spillway
