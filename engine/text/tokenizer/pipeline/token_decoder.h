#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace spillway {

// The "decoder" of tokenizer.json, applied to every token once, at load. That covers the decoders
// whose result for a token depends only on whether it is the first. Safe on any thread.
class TokenDecoder {
 public:
  // `spellings` is indexed by id.
  static absl::StatusOr<TokenDecoder> FromJson(const nlohmann::json& decoder,
                                               std::vector<std::string> spellings);

  // Empty for an id outside the vocabulary.
  [[nodiscard]] std::string_view Bytes(int32_t id) const;
  // Whether a text loses one leading space: the one that encoding put there.
  [[nodiscard]] bool strips_leading_space() const { return strips_leading_space_; }
  [[nodiscard]] int size() const { return static_cast<int>(bytes_.size()); }

 private:
  absl::Status ApplyToEachToken(const nlohmann::json& step);
  absl::Status ApplyToJoinedText(const nlohmann::json& step);
  void ReplaceInEachToken(const std::string& from, const std::string& to);

  std::vector<std::string> bytes_;
  bool joined_ = false;  // later steps see the tokens as one text
  bool strips_leading_space_ = false;
};

}  // namespace spillway
