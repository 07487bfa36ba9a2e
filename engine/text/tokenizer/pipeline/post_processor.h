#pragma once

#include <cstdint>
#include <vector>

#include "base/json_fields.h"
#include "base/status.h"

namespace spillway {

// The "post_processor" of tokenizer.json: the ids that go around a single text.
struct PostProcessor {
  static absl::StatusOr<PostProcessor> FromJson(const JsonFields& file);

  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

}  // namespace spillway
