#include "tests/unit/support/toy_tokenizers.h"

#include <cstdlib>
#include <fstream>

#include "engine/text/tokenizer/bpe/byte_level.h"

namespace spillway {
namespace {

using Merges = std::vector<std::pair<std::string, std::string>>;

nlohmann::json ToyFile(std::string_view components, const std::vector<std::string>& bytes,
                       const Merges& merges) {
  nlohmann::json file = nlohmann::json::parse(components);
  file["added_tokens"] = nlohmann::json::parse(R"([
      {"id": 256, "content": "<s>", "special": true},
      {"id": 257, "content": "</s>", "special": true}])");
  nlohmann::json& vocabulary = file["model"]["vocab"];
  const auto add = [&](const std::string& token) { vocabulary.emplace(token, vocabulary.size()); };
  for (const std::string& byte : bytes) add(byte);
  add("<s>");
  add("</s>");
  for (const auto& [left, right] : merges) {
    for (const std::string& token : {left, right, left + right}) add(token);
    file["model"]["merges"].push_back(nlohmann::json::array({left, right}));
  }
  return file;
}

}  // namespace

nlohmann::json ByteLevelFile() {
  std::vector<std::string> bytes(256);
  for (int byte = 0; byte < 256; ++byte) {
    AppendByteLevelSpelling(std::string(1, static_cast<char>(byte)), bytes[byte]);
  }
  // The last two make the first half of 😀, and the end of one character with the start of another.
  return ToyFile(
      R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
          "decoder": {"type": "ByteLevel"}, "model": {"type": "BPE"}})",
      bytes,
      {{"b", "c"}, {"a", "b"}, {"a", "a"}, {"aa", "aa"}, {"Ġ", "Ġ"}, {"ð", "Ł"}, {"©", "Ã"}});
}

nlohmann::json SentencePieceFile() {
  std::vector<std::string> bytes(256);
  for (int byte = 0; byte < 256; ++byte) bytes[byte] = fmt::format("<0x{:02X}>", byte);
  return ToyFile(
      R"({"normalizer": {"type": "Sequence", "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
          "post_processor": {"type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
            "special_tokens": {"<s>": {"ids": [256]}}},
          "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"}, {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
          "model": {"type": "BPE", "byte_fallback": true}})",
      bytes,
      {{"i", "s"}, {"▁", "is"}, {"▁", "P"}, {"a", "r"}, {"▁P", "ar"}, {"▁Par", "is"}, {"a", "a"}});
}

std::unique_ptr<Tokenizer> ToyTokenizer(const nlohmann::json& file, std::string_view config) {
  return Tokenizer::Parse(file.dump(), config).value();
}

std::vector<int32_t> IdsOf(const Tokenizer& tokenizer,
                           const std::vector<std::string_view>& tokens) {
  std::vector<int32_t> ids;
  ids.reserve(tokens.size());
  for (const auto token : tokens) ids.push_back(tokenizer.FindToken(token).value_or(-1));
  return ids;
}

ToyFolder::ToyFolder() {
  std::string name = std::filesystem::temp_directory_path() / "spillway-text-XXXXXX";
  SPILLWAY_CHECK(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

ToyFolder::~ToyFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void ToyFolder::Write(const std::string& name, std::string_view contents) const {
  SPILLWAY_CHECK((std::ofstream(path_ / name) << contents << std::flush).good());
}

}  // namespace spillway
