#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/api/status.h"

namespace spillway {

// The "normalizer" of tokenizer.json: rewrites text before it is split. Safe on any thread.
class Normalizer {
 public:
  using Step = std::function<absl::Status(std::string& text)>;

  static absl::StatusOr<Normalizer> FromJson(const nlohmann::json& normalizer);

  [[nodiscard]] absl::StatusOr<std::string> Apply(std::string_view text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace spillway
