#pragma once

#include <cstddef>
#include <vector>

#include "server/batcher/token_request.h"
#include "server/service/reply/reply.h"
#include "server/service/request.h"

// About how much host memory the stages of a request take, for its ticket to ask for beforehand.

namespace spillway {

// To read a body and fill a template from it, for each byte of its text: the parser's buffers, the
// parsed value, the request, and the template's input and output, some with room to grow.
inline constexpr size_t kReadingBytesPerTextByte = 7;

// For one choice, from its admission to its first token. `settings` has its prompt and limits.
size_t BytesOfChoice(const GenerationRequest& request, const Prompt& prompt,
                     const TokenRequest& settings, const EngineLimits& limits);

// Tokens and their alternatives, by which the time to write the pieces grows.
size_t EntriesOf(const ReplyChoice& piece);
// What stays of a piece until the request ends.
size_t BytesKeptOf(const ReplyChoice& piece, bool stream);
// To keep streamed pieces, and write them all again at the end.
size_t BytesToRepeat(const std::vector<ReplyChoice>& pieces);
// To put the pieces into any wire's form.
size_t BytesToFormat(const std::vector<ReplyChoice>& pieces, bool logprobs);

}  // namespace spillway
