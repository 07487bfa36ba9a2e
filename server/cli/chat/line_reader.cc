#include "server/cli/chat/line_reader.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace spillway {

std::optional<std::string> LineReader::Next(const std::function<bool()>& cancelled) {
  while (!cancelled()) {
    if (const size_t end = buffer_.find('\n'); end != std::string::npos) {
      std::string line = buffer_.substr(0, end);
      buffer_.erase(0, end + 1);
      if (line.ends_with('\r')) line.pop_back();
      return line;
    }
    if (at_end_) break;
    ReadSome();
  }
  return std::nullopt;
}

void LineReader::ReadSome() {
  constexpr int kPollMs = 100;
  pollfd input{.fd = descriptor_, .events = POLLIN};
  if (poll(&input, 1, kPollMs) <= 0) return;
  std::array<char, 1 << 16> bytes{};
  const ssize_t count = read(descriptor_, bytes.data(), bytes.size());
  if (count > 0) {
    buffer_.append(bytes.data(), count);
  } else if (count == 0 || (errno != EINTR && errno != EAGAIN)) {
    at_end_ = true;
    if (!buffer_.empty()) buffer_ += '\n';
  }
}

}  // namespace spillway
