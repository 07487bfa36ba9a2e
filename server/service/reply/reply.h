#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "kernels/api/sample_op.h"

namespace spillway {

struct ReplyToken {
  int32_t id = 0;
  std::optional<float> logprob;   // unset unless asked for, and for a prompt's first token
  std::vector<TokenLogprob> top;  // likeliest first
  int64_t text_offset = 0;        // in code points, from the start of the choice's text
};

// A tool call, or the next piece of one. Only its first piece has the id and the name.
struct ReplyToolCall {
  int index = 0;  // among the choice's calls; one is complete before the next begins
  std::string id;
  std::string name;
  std::string arguments;  // the pieces join into a JSON object, unless the choice was cut short
};

enum class FinishReason : uint8_t { kStop, kLength, kToolCalls };

// A whole answer, or the next piece of one.
struct ReplyChoice {
  int index = 0;
  std::string text;                // valid UTF-8; may be empty while a piece has tokens
  std::vector<ReplyToken> tokens;  // an echoed prompt's come first
  int generated_tokens = 0;        // how many of them are not the prompt's
  // Only a chat has these two. Within a piece, the reasoning comes before the text, and the calls
  // come after it.
  std::string reasoning;
  std::vector<ReplyToolCall> tool_calls;
  std::optional<FinishReason> finish;
  std::string stop_string;  // the one that finished the choice, if any
};

// Appends the next piece of a choice to the pieces before it.
void AppendPiece(ReplyChoice piece, ReplyChoice& whole);

struct Usage {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;  // of the prompt tokens, those that the prefix cache supplied
  int64_t completion_tokens = 0;
  int64_t reasoning_tokens = 0;                                 // of the completion tokens
  std::optional<std::chrono::nanoseconds> time_to_first_token;  // from arrival
};

// A stream's first update comes as soon as the request is accepted. An update without choices only
// says that the stream is alive.
struct Update {
  std::vector<ReplyChoice> choices;  // by index; in a stream, a piece for each token
  Usage usage;                       // so far
  std::optional<absl::Status> end;   // set in the last update only; an error comes without choices
};

// The caller's handle on a request. Any thread may call either method at any time, including inside
// the listener and after the end.
class Generation {
 public:
  virtual ~Generation() = default;

  // Asks for one more update of a stream, and is needed for the first one too. While no update is
  // asked for, tokens are buffered, then generation pauses, and finally the request ends as
  // DeadlineExceeded. Errors and unstreamed replies are delivered without this call.
  virtual void Next() = 0;
  // The last update still arrives.
  virtual void Cancel() = 0;
};

}  // namespace spillway
