#include "server/cli/bench/completion_stream.h"

#include <charconv>
#include <optional>

#include "server/cli/curl_request.h"

namespace spillway {
namespace {

// Parsing every event would take most of the client's time. Quotes inside a string are escaped, so
// generated text cannot pass for a key.
bool ReadCountAfter(std::string_view key, std::string_view data, int& count) {
  const size_t found = data.rfind(key);
  if (found == std::string_view::npos) return false;
  data.remove_prefix(found + key.size());
  while (data.starts_with(' ')) data.remove_prefix(1);
  return std::from_chars(data.begin(), data.end(), count).ec == std::errc();
}

}  // namespace

absl::Status CompletionStream::Feed(std::string_view bytes) {
  constexpr std::string_view kField = "data:";
  unread_ += bytes;
  size_t begin = 0;
  for (size_t end = 0; (end = unread_.find('\n', begin)) != std::string::npos; begin = end + 1) {
    const std::string_view line = std::string_view(unread_).substr(begin, end - begin);
    if (line.starts_with(kField)) SPILLWAY_RETURN_IF_ERROR(ReadEvent(line.substr(kField.size())));
  }
  unread_.erase(0, begin);
  return absl::OkStatus();
}

absl::Status CompletionStream::ReadEvent(std::string_view data) {
  if (data.starts_with(" [DONE]") || data.starts_with("[DONE]")) {
    done_ = true;
    return absl::OkStatus();
  }
  if (data.find('{') == std::string_view::npos ||
      data.find(R"("error":)") != std::string_view::npos) {
    return absl::UnavailableError("a request failed: " + ServerMessage(data));
  }
  ReadCountAfter(R"("cached_tokens":)", data, cached_tokens_);
  if (ReadCountAfter(R"("completion_tokens":)", data, tokens_)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "a streamed chunk has no token count; use a server that honours continuous_usage_stats");
}

std::string ServerMessage(std::string_view body) {
  constexpr size_t kExcerptBytes = 200;
  if (std::optional<std::string> message = ErrorFieldOf(body, "message")) return *message;
  body = body.substr(0, kExcerptBytes);
  return std::string(body.substr(0, body.find_first_of("\r\n")));
}

}  // namespace spillway
