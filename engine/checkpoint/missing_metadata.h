#pragma once

#include <filesystem>
#include <string_view>

#include "absl/strings/cord.h"
#include "base/status.h"

namespace spillway {

inline constexpr const char* kNeedsBasePayload = "spillway/needs-base";

// The NotFound error for a config or tokenizer that a model lacks and its base model can supply.
inline absl::Status MissingMetadata(const std::filesystem::path& folder, std::string_view files) {
  absl::Status status = absl::NotFoundError(
      fmt::format("{} has no {}; name the model that this one was made from with --base",
                  folder.string(), files));
  status.SetPayload(kNeedsBasePayload, absl::Cord("1"));
  return status;
}

// Says whether the error came from MissingMetadata.
inline bool NeedsBaseModel(const absl::Status& status) {
  return status.GetPayload(kNeedsBasePayload).has_value();
}

}  // namespace spillway
