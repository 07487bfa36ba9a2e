#include "server/cli/chat/keyboard.h"

#include <poll.h>
#include <sys/ttydefaults.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string_view>
#include <utility>

#include "absl/strings/str_replace.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

constexpr char kEscapeByte = '\033';

// What follows "ESC [" or "ESC O". Terminals disagree, so most keys have several.
constexpr auto kKeySequences = std::to_array<std::pair<std::string_view, wchar_t>>({
    {"A", kUpKey},
    {"B", kDownKey},
    {"C", CTRL('F')},
    {"D", CTRL('B')},
    {"H", CTRL('A')},
    {"1~", CTRL('A')},
    {"7~", CTRL('A')},
    {"F", CTRL('E')},
    {"4~", CTRL('E')},
    {"8~", CTRL('E')},
    {"3~", kDeleteKey},
    {"1;5D", kWordLeftKey},
    {"1;3D", kWordLeftKey},
    {"1;5C", kWordRightKey},
    {"1;3C", kWordRightKey},
    {"13;2u", kNewLineKey},
    {"27;2;13~", kNewLineKey},
    {"200~", kPasteKey},
});

}  // namespace

Keyboard::Keyboard(int descriptor, std::function<bool()> cancelled)
    : descriptor_(descriptor), cancelled_(std::move(cancelled)) {}

std::optional<wchar_t> Keyboard::Next() {
  while (!cancelled_() && (!bytes_.empty() || WaitForMore())) {
    const wchar_t key = bytes_.front() == kEscapeByte ? ReadEscape() : ReadCharacter();
    if (key != 0) return key;
  }
  bytes_.clear();
  return std::nullopt;
}

bool Keyboard::ReadSome() {
  constexpr int kPollMs = 100;
  pollfd input{.fd = descriptor_, .events = POLLIN};
  if (poll(&input, 1, kPollMs) <= 0) return false;
  std::array<char, 4096> block{};
  const ssize_t count = read(descriptor_, block.data(), block.size());
  if (count > 0) bytes_.append(block.data(), count);
  at_end_ = count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN);
  return count > 0;
}

bool Keyboard::WaitForMore() {
  while (!at_end_ && !cancelled_()) {
    if (ReadSome()) return true;
  }
  return false;
}

wchar_t Keyboard::ReadCharacter() {
  while (UnfinishedUtf8Suffix(bytes_) == bytes_.size()) {
    if (!WaitForMore()) break;
  }
  for (size_t length = 1; length <= std::min<size_t>(4, bytes_.size()); ++length) {
    if (!IsValidUtf8(std::string_view(bytes_).substr(0, length))) continue;
    size_t position = 0;
    const char32_t letter = NextCodePoint(bytes_, position);
    bytes_.erase(0, length);
    return letter >= 0x80 && letter < 0xA0 ? 0 : static_cast<wchar_t>(letter);
  }
  bytes_.erase(0, 1);
  return 0;
}

wchar_t Keyboard::ReadEscape() {
  bytes_.erase(0, 1);
  if (bytes_.empty() && !ReadSome()) return 0;  // the Escape key itself
  const char next = bytes_.front();
  if (next == '\r' || next == '\n') {
    bytes_.erase(0, 1);
    return kNewLineKey;
  }
  if (next != '[' && next != 'O') return next == kEscapeByte ? 0 : kEscapeByte;

  size_t last = std::string::npos;
  do {
    last = bytes_.find_first_not_of("0123456789:;<=>?[", 1);
  } while (last == std::string::npos && ReadSome());
  const std::string sequence = bytes_.substr(1, last);
  bytes_.erase(0, 1 + sequence.size());
  for (const auto& [known, key] : kKeySequences) {
    if (sequence == known) return key == kPasteKey ? ReadPaste() : key;
  }
  return 0;
}

wchar_t Keyboard::ReadPaste() {
  constexpr std::string_view kEnd = "\033[201~";
  size_t end = bytes_.find(kEnd);
  while (end == std::string::npos) {
    const size_t searched = bytes_.size() - std::min(bytes_.size(), kEnd.size());
    if (!WaitForMore()) {
      bytes_.clear();
      return 0;
    }
    end = bytes_.find(kEnd, searched);
  }
  paste_.clear();
  AppendLossyUtf8(absl::StrReplaceAll(bytes_.substr(0, end), {{"\r\n", "\n"}, {"\r", "\n"}}),
                  paste_);
  std::erase(paste_, '\0');
  bytes_.erase(0, end + kEnd.size());
  return kPasteKey;
}

}  // namespace spillway
