#pragma once

#include <span>
#include <string>

#include "engine/text/tokenizer/tokenizer.h"
#include "server/service/reply/reply.h"

namespace spillway {

// The `logprobs` object of a choice, in the two shapes that OpenAI's API has. With `as_ids`, tokens
// read "token_id:123".
std::string CompletionLogprobs(std::span<const ReplyToken> tokens, const Tokenizer& tokenizer,
                               bool as_ids);
std::string ChatLogprobs(std::span<const ReplyToken> tokens, const Tokenizer& tokenizer,
                         bool as_ids);
// One token in chat's shape, which the Responses API uses too.
std::string ChatLogprobEntry(const ReplyToken& token, const Tokenizer& tokenizer, bool as_ids);

}  // namespace spillway
