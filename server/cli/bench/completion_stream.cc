#include "server/cli/bench/completion_stream.h"

#include <charconv>
#include <nlohmann/json.hpp>

namespace spillway {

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
  // Parsing every event would take most of the client's time. Quotes inside a string are escaped,
  // so generated text cannot pass for these keys.
  constexpr std::string_view kCountKey = R"("completion_tokens":)";
  if (data.find('{') == std::string_view::npos ||
      data.find(R"("error":)") != std::string_view::npos) {
    return absl::UnavailableError("a request failed: " + ServerMessage(data));
  }
  if (const size_t key = data.rfind(kCountKey); key != std::string_view::npos) {
    std::string_view count = data.substr(key + kCountKey.size());
    while (count.starts_with(' ')) count.remove_prefix(1);
    if (std::from_chars(count.begin(), count.end(), tokens_).ec == std::errc()) {
      return absl::OkStatus();
    }
  }
  return absl::FailedPreconditionError(
      "a streamed chunk has no token count; use a server that honours continuous_usage_stats");
}

std::string ServerMessage(std::string_view body) {
  constexpr size_t kExcerptBytes = 200;
  auto reply = nlohmann::json::parse(body, nullptr, false);
  if (reply.is_object() && reply["error"].is_object() && reply["error"]["message"].is_string()) {
    return reply["error"]["message"].get<std::string>();
  }
  body = body.substr(0, kExcerptBytes);
  return std::string(body.substr(0, body.find_first_of("\r\n")));
}

}  // namespace spillway
