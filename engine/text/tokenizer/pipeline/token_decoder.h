#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fields.h"
#include "base/status.h"

namespace spillway {

// The "decoder" of tokenizer.json. It is applied to every token once, at load time, so it supports
// the decoders whose result for a token depends only on whether it comes first. It is thread-safe.
class TokenDecoder {
 public:
  // `spellings` is indexed by id.
  static absl::StatusOr<TokenDecoder> FromJson(const JsonFields& file,
                                               std::vector<std::string> spellings);

  // Empty for an id outside the vocabulary.
  [[nodiscard]] std::string_view Bytes(int32_t id) const;
  void SetBytes(int32_t id, std::string bytes) { bytes_.at(id) = std::move(bytes); }
  // Whether a decoded text loses the one leading space that encoding added.
  [[nodiscard]] bool strips_leading_space() const { return strips_leading_space_; }
  [[nodiscard]] int size() const { return static_cast<int>(bytes_.size()); }

 private:
  absl::Status ApplyToEachToken(const JsonFields& step);
  absl::Status ApplyToJoinedText(const JsonFields& step);
  void ReplaceInEachToken(const std::string& from, const std::string& to);

  std::vector<std::string> bytes_;
  bool joined_ = false;  // later steps see the tokens as one text
  bool strips_leading_space_ = false;
};

}  // namespace spillway
