#include "engine/text/tokenizer/pipeline/token_decoder.h"

#include <charconv>
#include <optional>

#include "absl/strings/str_replace.h"
#include "engine/text/tokenizer/bpe/byte_level.h"
#include "engine/text/tokenizer/pipeline/components.h"

namespace spillway {
namespace {

// Byte fallback writes a byte as a token such as "<0x0A>".
void DecodeFallbackByte(std::string& token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token.back() != '>') return;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return;
  token.assign(1, static_cast<char>(byte));
}

}  // namespace

absl::StatusOr<TokenDecoder> TokenDecoder::FromJson(const JsonFields& file,
                                                    std::vector<std::string> spellings) {
  TokenDecoder result;
  result.bytes_ = std::move(spellings);
  if (!file.Has("decoder")) {
    // Without a decoder, tokens are joined by spaces.
    for (std::string& token : result.bytes_) {
      if (!token.empty()) token.insert(token.begin(), ' ');
    }
    result.strips_leading_space_ = true;
  }
  SPILLWAY_ASSIGN_OR_RETURN(const auto steps, ReadComponents(file, "decoder", "decoders"));
  for (const JsonFields& step : steps) {
    SPILLWAY_RETURN_IF_ERROR(result.joined_ ? result.ApplyToJoinedText(step)
                                            : result.ApplyToEachToken(step));
  }
  return result;
}

std::string_view TokenDecoder::Bytes(int32_t id) const {
  if (id < 0 || id >= size()) return {};
  return bytes_[id];
}

absl::Status TokenDecoder::ApplyToEachToken(const JsonFields& step) {
  const std::string type = step.String("type").value_or("");
  if (type == "ByteLevel") {
    for (std::string& token : bytes_) {
      if (auto bytes = BytesOfByteLevelSpelling(token)) token = *std::move(bytes);
    }
    joined_ = true;
  } else if (type == "ByteFallback") {
    for (std::string& token : bytes_) DecodeFallbackByte(token);
  } else if (type == "Replace" && step.Section("pattern").Has("String")) {
    const std::string from = step.Section("pattern").RequiredString("String");
    const std::string to = step.String("content").value_or("");
    if (to.size() > from.size()) return UnsupportedComponent("lengthening decoder", type);
    ReplaceInEachToken(from, to);
  } else if (type == "Metaspace") {
    SPILLWAY_ASSIGN_OR_RETURN(const PrependScheme scheme, ReadPrependScheme(step));
    ReplaceInEachToken(step.String("replacement").value_or("▁"), " ");
    strips_leading_space_ = scheme != PrependScheme::kNever;
  } else if (type == "Fuse") {
    joined_ = true;
  } else {
    return UnsupportedComponent("decoder", type);
  }
  return absl::OkStatus();
}

absl::Status TokenDecoder::ApplyToJoinedText(const JsonFields& step) {
  const std::string type = step.String("type").value_or("");
  if (type == "Fuse") return absl::OkStatus();
  if (type != "Strip") return UnsupportedComponent("decoder of joined text", type);
  const std::optional<int64_t> spaces = step.Integer("start");
  const int max_spaces = strips_leading_space_ ? 0 : 1;
  if (step.String("content") != " " || step.Integer("stop") != 0 || !spaces ||
      spaces > max_spaces) {
    return UnsupportedComponent("setting of the decoder", type);
  }
  if (spaces == 1) strips_leading_space_ = true;
  return absl::OkStatus();
}

void TokenDecoder::ReplaceInEachToken(const std::string& from, const std::string& to) {
  for (std::string& token : bytes_) token = absl::StrReplaceAll(token, {{from, to}});
}

}  // namespace spillway
