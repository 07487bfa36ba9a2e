#include "server/service/admission/request_bytes.h"

#include <string>
#include <variant>

namespace spillway {
namespace {

size_t TextBytesOf(const ReplyChoice& piece) {
  size_t bytes = piece.text.size() + piece.reasoning.size();
  for (const ReplyToolCall& call : piece.tool_calls) bytes += call.arguments.size();
  return bytes;
}

}  // namespace

size_t BytesOfChoice(const GenerationRequest& request, const Prompt& prompt,
                     const TokenRequest& settings, const EngineLimits& limits) {
  size_t bytes = HostBytesOf(settings, limits);
  for (const std::string& stop : request.stopping.stop) bytes += stop.size() * (1 + sizeof(size_t));
  if (!request.output.echo) return bytes;
  const auto* text = std::get_if<std::string>(&prompt);
  return bytes + settings.prompt.size() * sizeof(int32_t) + (text != nullptr ? text->size() : 0);
}

size_t EntriesOf(const ReplyChoice& piece) {
  size_t entries = piece.tokens.size();
  for (const ReplyToken& token : piece.tokens) entries += token.top.size();
  return entries;
}

size_t BytesKeptOf(const ReplyChoice& piece, bool stream) {
  // The batcher keeps each token, with spare capacity, and some of them again for the penalties.
  const size_t in_batcher = piece.generated_tokens * 3 * sizeof(int32_t);
  if (stream) return in_batcher;
  // An echo's scores were counted with its choice, and only move here.
  const size_t alternatives = piece.generated_tokens > 0 ? EntriesOf(piece) : 0;
  return in_batcher + piece.tokens.size() * sizeof(ReplyToken) +
         alternatives * sizeof(TokenLogprob) + 2 * TextBytesOf(piece);
}

size_t BytesToRepeat(const std::vector<ReplyChoice>& pieces) {
  constexpr size_t kCopies = 6;
  constexpr size_t kEntryBytes = 64;
  size_t bytes = 0;
  for (const ReplyChoice& piece : pieces) {
    const bool scored = !piece.tokens.empty() && piece.tokens.back().logprob;
    bytes += TextBytesOf(piece) + (scored ? EntriesOf(piece) * kEntryBytes : 0);
  }
  return kCopies * bytes;
}

size_t BytesToFormat(const std::vector<ReplyChoice>& pieces, bool logprobs) {
  // The text of a reply is copied a few times on its way to the socket.
  constexpr size_t kCopies = 4;
  constexpr size_t kPieceBytes = 256;
  const size_t entry_bytes = logprobs ? 40 : sizeof(int32_t);
  size_t bytes = 0;
  for (const ReplyChoice& piece : pieces) {
    bytes += kPieceBytes + TextBytesOf(piece) + EntriesOf(piece) * entry_bytes;
  }
  return kCopies * bytes;
}

}  // namespace spillway
