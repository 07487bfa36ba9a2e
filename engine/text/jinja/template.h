#pragma once

#include <functional>
#include <string>

#include "base/status.h"
#include "engine/text/jinja/syntax/ast.h"

namespace spillway::jinja {

// A template in the subset of Jinja that chat templates use. It is immutable and thread-safe.
class Template {
 public:
  // The error gives the line and the cause, but no remedy.
  static absl::StatusOr<Template> Parse(std::string source);

  // `variables` is called within the render's limits, and may throw Error. Of two variables with
  // the same name, the later one wins.
  [[nodiscard]] absl::StatusOr<TracedText> Render(const std::function<Dict()>& variables) const;

  [[nodiscard]] const std::string& source() const { return source_; }

 private:
  std::string source_;
  Block block_;
};

}  // namespace spillway::jinja
