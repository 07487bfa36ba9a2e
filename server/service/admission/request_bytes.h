#pragma once

#include <cstddef>
#include <vector>

#include "server/batcher/token_request.h"
#include "server/service/reply/reply.h"
#include "server/service/request.h"

// Estimates of the host memory that each stage of a request takes, which its ticket holds before
// the stage runs.

namespace spillway {

// Reading a body and rendering a template from it takes this much for each byte of text: the
// parser's buffers, the parsed value, the request, and the template's input and output, some of
// them with spare capacity.
inline constexpr size_t kReadingBytesPerTextByte = 7;

// The bytes that a choice takes from its admission to its first token. `settings` has its prompt
// and limits.
size_t BytesOfChoice(const GenerationRequest& request, const Prompt& prompt,
                     const TokenRequest& settings, const EngineLimits& limits);

// Counts tokens and their alternatives, on which the time to format a piece depends.
size_t EntriesOf(const ReplyChoice& piece);
// The bytes of a piece that stay allocated until the request ends.
size_t BytesKeptOf(const ReplyChoice& piece, bool stream);
// The bytes needed to keep streamed pieces and send them all again at the end.
size_t BytesToRepeat(const std::vector<ReplyChoice>& pieces);
// The bytes needed to format the pieces in any protocol.
size_t BytesToFormat(const std::vector<ReplyChoice>& pieces, bool logprobs);

}  // namespace spillway
