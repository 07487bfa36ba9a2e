#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace spillway {

// Follows the server-sent events of one completion. Tokens are counted from the running usage in
// each event, so it does not matter how many an event carries or whether they have any text.
class CompletionStream {
 public:
  // Takes the next bytes, cut anywhere. An error event or a malformed one is an error.
  absl::Status Feed(std::string_view bytes);

  [[nodiscard]] int tokens() const { return tokens_; }
  [[nodiscard]] int cached_tokens() const { return cached_tokens_; }
  [[nodiscard]] bool done() const { return done_; }

 private:
  absl::Status ReadEvent(std::string_view data);

  std::string unread_;
  int tokens_ = 0;
  int cached_tokens_ = 0;
  bool done_ = false;
};

// The message in one of OpenAI's error objects, or else the start of `body`.
std::string ServerMessage(std::string_view body);

}  // namespace spillway
