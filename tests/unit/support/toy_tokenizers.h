#pragma once

// Tiny tokenizers for unit tests and fuzzers.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "engine/text/tokenizer/tokenizer.h"

namespace spillway {

// In both tokenizers, ids 0 to 255 are the bytes, and <s> and </s> are special tokens.
inline constexpr int32_t kToyBos = 256;
inline constexpr int32_t kToyEos = 257;

// A tokenizer.json like GPT-2's, with a few merges.
nlohmann::json ByteLevelFile();
// A tokenizer.json like Llama 2's, with a few merges. It adds <s>.
nlohmann::json SentencePieceFile();

std::unique_ptr<Tokenizer> ToyTokenizer(const nlohmann::json& file, std::string_view config = "{}");

std::vector<int32_t> IdsOf(const Tokenizer& tokenizer, const std::vector<std::string_view>& tokens);

// An empty folder that lasts as long as this object.
class ToyFolder {
 public:
  ToyFolder();
  ~ToyFolder();
  ToyFolder(const ToyFolder&) = delete;
  ToyFolder& operator=(const ToyFolder&) = delete;

  void Write(const std::string& name, std::string_view contents) const;
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace spillway
