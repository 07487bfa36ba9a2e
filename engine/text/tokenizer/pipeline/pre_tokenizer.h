#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "engine/text/tokenizer/pipeline/pattern.h"

namespace spillway {

// The "pre_tokenizer" of tokenizer.json: cuts text into words, which no merge crosses, and spells
// them as the vocabulary does. Safe on any thread.
class PreTokenizer {
 public:
  struct Word {
    std::string_view text;  // valid only during the call that receives it
    bool starts_input = false;
  };
  using Sink = absl::FunctionRef<absl::Status(Word)>;
  using Stage = std::function<absl::Status(Word, Sink)>;

  static absl::StatusOr<PreTokenizer> FromJson(const nlohmann::json& pre_tokenizer);

  // No word is empty. The sink's first failure ends the work.
  absl::Status Split(Word text, Sink sink) const { return RunFrom(0, text, sink); }

 private:
  absl::Status AddStages(const nlohmann::json& component);
  absl::Status AddByteLevel(const nlohmann::json& component);
  absl::Status AddMetaspace(const nlohmann::json& component);
  absl::Status AddSplit(absl::StatusOr<Pattern> pattern, std::string_view behavior,
                        bool invert = false);
  absl::Status RunFrom(size_t stage, Word word, Sink sink) const;

  std::vector<Stage> stages_;
};

}  // namespace spillway
