#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "base/status.h"

namespace spillway {

// Templates print objects, and models expect the client's key order.
using TemplateJson = nlohmann::ordered_json;

// Parses a client's JSON objects in linear time, which ordered_json's own parser does not, and
// within one budget of values.
class TemplateJsonReader {
 public:
  explicit TemplateJsonReader(size_t max_values) : max_values_(max_values) {}

  // An empty text reads as an empty object. The error is OutOfRange if the budget is exceeded, and
  // otherwise InvalidArgument. The caller puts the field's name before its message.
  absl::StatusOr<TemplateJson> ReadObject(std::string_view text);

 private:
  size_t max_values_;
  size_t values_ = 0;
};

}  // namespace spillway
