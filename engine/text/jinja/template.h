#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>

#include "engine/text/jinja/syntax.h"
#include "kernels/api/status.h"

namespace spillway::jinja {

struct Variable {
  std::string_view name;
  const nlohmann::ordered_json* value;  // null gives none
};

// A template in the subset of Jinja that chat templates use. Immutable, and safe on any thread.
class Template {
 public:
  // The error gives the line and the cause, but no remedy.
  static absl::StatusOr<Template> Parse(std::string source);

  // Of two variables with one name, the later wins.
  [[nodiscard]] absl::StatusOr<std::string> Render(std::span<const Variable> variables) const;

  [[nodiscard]] const std::string& source() const { return source_; }

 private:
  std::string source_;
  Block block_;
};

}  // namespace spillway::jinja
