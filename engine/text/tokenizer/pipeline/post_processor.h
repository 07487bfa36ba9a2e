#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "base/status.h"

namespace spillway {

// The "post_processor" of tokenizer.json: the ids that go around a single text.
struct PostProcessor {
  static absl::StatusOr<PostProcessor> FromJson(const nlohmann::json& post_processor);

  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

}  // namespace spillway
