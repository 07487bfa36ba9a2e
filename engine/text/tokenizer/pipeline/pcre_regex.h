#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "base/json_fields.h"
#include "base/status.h"

struct pcre2_real_code_8;

namespace spillway {

// A regular expression of tokenizer.json, compiled by PCRE2. It is cheap to copy and thread-safe.
class PcreRegex {
 public:
  // Takes Oniguruma's syntax, in which tokenizer.json is written.
  static absl::StatusOr<PcreRegex> FromRegex(std::string_view regex);
  static absl::StatusOr<PcreRegex> FromLiteral(std::string_view literal);
  // Reads the component's "pattern", which is {"Regex": ...} or {"String": ...}.
  static absl::StatusOr<PcreRegex> FromJson(const JsonFields& component);

  // Visits the matches and the text between them, in order, until a visit fails. The text must be
  // valid UTF-8.
  using Visitor = absl::FunctionRef<absl::Status(std::string_view part, bool is_match)>;
  absl::Status Partition(std::string_view text, Visitor visit) const;

 private:
  static absl::StatusOr<PcreRegex> Compile(std::string_view source, uint32_t options);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace spillway
