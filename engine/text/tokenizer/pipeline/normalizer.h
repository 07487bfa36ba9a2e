#pragma once

#include <functional>
#include <vector>

#include "base/json_fields.h"
#include "base/status.h"
#include "engine/text/traced_text.h"

namespace spillway {

// The "normalizer" of tokenizer.json, which rewrites text before it is split. It is thread-safe.
class Normalizer {
 public:
  using Step = std::function<absl::Status(TracedText& text)>;

  static absl::StatusOr<Normalizer> FromJson(const JsonFields& file);

  [[nodiscard]] bool empty() const { return steps_.empty(); }
  [[nodiscard]] absl::StatusOr<TracedText> Apply(TracedText text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace spillway
