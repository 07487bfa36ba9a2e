#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "base/status.h"
#include "engine/text/traced_text.h"

namespace spillway {

// The "normalizer" of tokenizer.json: rewrites text before it is split. Safe on any thread.
class Normalizer {
 public:
  using Step = std::function<absl::Status(TracedText& text)>;

  static absl::StatusOr<Normalizer> FromJson(const nlohmann::json& normalizer);

  [[nodiscard]] bool empty() const { return steps_.empty(); }
  [[nodiscard]] absl::StatusOr<TracedText> Apply(TracedText text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace spillway
