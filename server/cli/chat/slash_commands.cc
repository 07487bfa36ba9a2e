#include "server/cli/chat/slash_commands.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "base/file.h"

namespace spillway {

SlashCommand ParseSlashCommand(std::string_view message) {
  message = message.substr(0, message.find_last_not_of(" \t") + 1);
  if (message == "/help" || message == "/?") return SlashCommand::kHelp;
  if (message == "/clear") return SlashCommand::kClear;
  if (message == "/exit" || message == "/quit" || message == "/bye") return SlashCommand::kExit;
  if (!message.starts_with('/') || message.find('\n') != std::string_view::npos) {
    return SlashCommand::kNone;
  }
  const std::string_view word = message.substr(0, message.find(' '));
  const bool is_name = word.size() > 1 && std::ranges::all_of(word.substr(1), absl::ascii_isalpha);
  return is_name && !EntryExists(word) ? SlashCommand::kUnknown : SlashCommand::kNone;
}

}  // namespace spillway
