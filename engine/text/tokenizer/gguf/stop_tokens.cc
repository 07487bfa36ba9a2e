#include "engine/text/tokenizer/gguf/stop_tokens.h"

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <string_view>

#include "engine/text/tokenizer/gguf/token_type.h"

namespace spillway {
namespace {

// Older converters gave these the wrong type, so they count whatever their type is.
constexpr auto kTurnEnds = std::to_array<std::string_view>(
    {"<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>",
     "<|end|>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<end_of_turn>", "<turn|>",
     "<|tool_response>", "<end_of_utterance>", "<｜end▁of▁sentence｜>"});
// These count only as control tokens. To Qwen and Gemma, "</s>" is a piece of HTML.
constexpr auto kControlTurnEnds =
    std::to_array<std::string_view>({"</s>", "<eos>", "<EOT>", "[EOT]", "[EOS]", "[e~[",
                                     "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>", "<fim_pad>"});

}  // namespace

std::vector<int32_t> GgufStopTokens(const GgufHeader& header) {
  const auto* tokens = header.Find<std::vector<std::string>>("tokenizer.ggml.tokens");
  const auto* types = header.Find<std::vector<int64_t>>("tokenizer.ggml.token_type");
  std::vector<int32_t> stops;
  std::set<std::string_view> texts;
  const auto add = [&](int64_t id) {
    if (id < 0 || id > INT32_MAX || std::ranges::find(stops, id) != stops.end()) return;
    if (tokens != nullptr && (id >= std::ssize(*tokens) || !texts.insert((*tokens)[id]).second)) {
      return;
    }
    stops.push_back(static_cast<int32_t>(id));
  };
  for (const char* role : {"eos", "eot", "eom"}) {
    if (const auto* id = header.Find<int64_t>(fmt::format("tokenizer.ggml.{}_token_id", role))) {
      add(*id);
    }
  }
  if (tokens == nullptr) return stops;
  const auto listed = [](const auto& list, std::string_view text) {
    return std::ranges::find(list, text) != list.end();
  };
  for (int64_t id = 0; id < std::ssize(*tokens); ++id) {
    const std::string& text = (*tokens)[id];
    if (!text.starts_with('<') && !text.starts_with('[')) continue;
    const bool control = types != nullptr && id < std::ssize(*types) &&
                         (*types)[id] == static_cast<int64_t>(GgufTokenType::kControl);
    if (listed(kTurnEnds, text) || (control && listed(kControlTurnEnds, text))) add(id);
  }
  // In the Harmony format and its relatives, <|end|> parts the messages of one turn.
  if (texts.contains("<|call|>") || texts.contains("<|calls|>")) {
    std::erase_if(stops, [&](int32_t id) { return (*tokens)[id] == "<|end|>"; });
  }
  return stops;
}

}  // namespace spillway
