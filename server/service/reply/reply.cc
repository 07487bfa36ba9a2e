#include "server/service/reply/reply.h"

#include <iterator>
#include <utility>

namespace spillway {

void AppendPiece(ReplyChoice piece, ReplyChoice& whole) {
  whole.index = piece.index;
  whole.text += piece.text;
  whole.tokens.insert(whole.tokens.end(), std::make_move_iterator(piece.tokens.begin()),
                      std::make_move_iterator(piece.tokens.end()));
  whole.generated_tokens += piece.generated_tokens;
  whole.reasoning += piece.reasoning;
  for (ReplyToolCall& call : piece.tool_calls) {
    if (!whole.tool_calls.empty() && whole.tool_calls.back().index == call.index) {
      whole.tool_calls.back().arguments += call.arguments;
    } else {
      whole.tool_calls.push_back(std::move(call));
    }
  }
  whole.finish = piece.finish;
  whole.stop_string = std::move(piece.stop_string);
}

}  // namespace spillway
