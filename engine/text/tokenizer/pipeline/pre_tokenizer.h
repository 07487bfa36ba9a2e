#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/json_fields.h"
#include "base/status.h"
#include "engine/text/tokenizer/pipeline/pcre_regex.h"

namespace spillway {

// The "pre_tokenizer" of tokenizer.json. It splits text into words, which no merge crosses, and
// rewrites them in the vocabulary's alphabet. It is thread-safe.
class PreTokenizer {
 public:
  struct Word {
    std::string_view text;  // valid only during the call that receives it
    bool starts_input = false;
  };
  using Sink = absl::FunctionRef<absl::Status(Word)>;
  using Stage = std::function<absl::Status(Word, Sink)>;

  static absl::StatusOr<PreTokenizer> FromJson(const JsonFields& file);

  // Passes each word to the sink, and stops at its first failure. No word is empty.
  absl::Status Split(Word text, Sink sink) const { return RunFrom(0, text, sink); }

 private:
  absl::Status AddStages(const JsonFields& component);
  absl::Status AddByteLevel(const JsonFields& component);
  absl::Status AddMetaspace(const JsonFields& component);
  absl::Status AddSplit(absl::StatusOr<PcreRegex> pattern, std::string_view behavior,
                        bool invert = false);
  absl::Status RunFrom(size_t stage, Word word, Sink sink) const;

  std::vector<Stage> stages_;
};

}  // namespace spillway
