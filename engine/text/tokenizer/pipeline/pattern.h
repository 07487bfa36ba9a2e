#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "base/status.h"

struct pcre2_real_code_8;

namespace spillway {

// A compiled regular expression. Cheap to copy, and safe on any thread.
class Pattern {
 public:
  // Takes Oniguruma's syntax, in which tokenizer.json is written.
  static absl::StatusOr<Pattern> FromRegex(std::string_view regex);
  static absl::StatusOr<Pattern> FromLiteral(std::string_view literal);
  // {"Regex": ...} or {"String": ...}.
  static absl::StatusOr<Pattern> FromJson(const nlohmann::json& pattern);

  // Visits the matches and the stretches between them, in order, until a visit fails. The text must
  // be valid UTF-8.
  using Visitor = absl::FunctionRef<absl::Status(std::string_view part, bool is_match)>;
  absl::Status Partition(std::string_view text, Visitor visit) const;

 private:
  static absl::StatusOr<Pattern> Compile(std::string_view source, uint32_t options);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace spillway
