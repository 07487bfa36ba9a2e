#include "server/api/openai/logprobs.h"

#include <cmath>
#include <utility>
#include <vector>

#include "server/api/json_text.h"
#include "server/service/served_model.h"

namespace spillway {
namespace {

std::string QuotedToken(int32_t id, const Tokenizer& tokenizer, bool as_ids) {
  return as_ids ? fmt::format(R"("token_id:{}")", id) : Quote(TokenLabel(tokenizer, id));
}

// JSON has no infinity; OpenAI writes -9999.
std::string LogprobText(float logprob) {
  if (!std::isfinite(logprob)) return "-9999.0";
  // Typed clients want a float, even for a certain token.
  return logprob == std::trunc(logprob) ? fmt::format("{:.1f}", logprob)
                                        : fmt::format("{}", logprob);
}

// The chosen token is always listed. If several tokens have the same text, the entry is that of the
// chosen token, or else of the likeliest.
std::string AlternativesByToken(const ReplyToken& token, const Tokenizer& tokenizer, bool as_ids) {
  if (!token.logprob) return "null";
  std::vector<std::pair<std::string, float>> entries;
  const auto entry_of = [&](int32_t id, float logprob) -> float& {
    std::string key = QuotedToken(id, tokenizer, as_ids);
    for (auto& entry : entries) {
      if (entry.first == key) return entry.second;
    }
    return entries.emplace_back(std::move(key), logprob).second;
  };
  for (const TokenLogprob& other : token.top) entry_of(other.token, other.logprob);
  entry_of(token.id, *token.logprob) = *token.logprob;
  const auto write = [](const auto& entry) {
    return entry.first + ':' + LogprobText(entry.second);
  };
  return '{' + JoinJson(entries, write) + '}';
}

std::string ChatTokenMembers(int32_t id, float logprob, const Tokenizer& tokenizer, bool as_ids) {
  const auto write_byte = [](unsigned char byte) { return std::to_string(byte); };
  return fmt::format(R"("token":{},"logprob":{},"bytes":[{}])", QuotedToken(id, tokenizer, as_ids),
                     LogprobText(logprob), JoinJson(tokenizer.TokenBytes(id), write_byte));
}

}  // namespace

std::string CompletionLogprobs(std::span<const ReplyToken> tokens, const Tokenizer& tokenizer,
                               bool as_ids) {
  const auto name = [&](const ReplyToken& t) { return QuotedToken(t.id, tokenizer, as_ids); };
  const auto logprob = [](const ReplyToken& t) {
    return t.logprob ? LogprobText(*t.logprob) : "null";
  };
  const auto top = [&](const ReplyToken& t) { return AlternativesByToken(t, tokenizer, as_ids); };
  const auto offset = [](const ReplyToken& t) { return std::to_string(t.text_offset); };
  return fmt::format(
      R"({{"tokens":[{}],"token_logprobs":[{}],"top_logprobs":[{}],"text_offset":[{}]}})",
      JoinJson(tokens, name), JoinJson(tokens, logprob), JoinJson(tokens, top),
      JoinJson(tokens, offset));
}

std::string ChatLogprobEntry(const ReplyToken& token, const Tokenizer& tokenizer, bool as_ids) {
  const auto alternative = [&](const TokenLogprob& other) {
    return '{' + ChatTokenMembers(other.token, other.logprob, tokenizer, as_ids) + '}';
  };
  return fmt::format(R"({{{},"top_logprobs":[{}]}})",
                     ChatTokenMembers(token.id, token.logprob.value_or(0), tokenizer, as_ids),
                     JoinJson(token.top, alternative));
}

std::string ChatLogprobs(std::span<const ReplyToken> tokens, const Tokenizer& tokenizer,
                         bool as_ids) {
  const auto entry = [&](const ReplyToken& t) { return ChatLogprobEntry(t, tokenizer, as_ids); };
  return fmt::format(R"({{"content":[{}]}})", JoinJson(tokens, entry));
}

}  // namespace spillway
