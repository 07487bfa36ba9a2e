#include "server/cli/chat/input_history.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/file.h"

namespace spillway {

std::filesystem::path DefaultHistoryFile() {
  for (const auto& [variable, rest] : {std::pair("XDG_STATE_HOME", "spillway/history"),
                                       std::pair("HOME", ".local/state/spillway/history")}) {
    const char* base = std::getenv(variable);
    // A relative path would leave a history in every working folder.
    if (base != nullptr && *base == '/') return std::filesystem::path(base) / rest;
  }
  return {};
}

InputHistory::InputHistory(std::filesystem::path file) : file_(std::move(file)), entries_(Load()) {}

InputHistory::Entries InputHistory::Load() const {
  constexpr int kKeptMessages = 1000;
  Entries entries(history_init(), history_end);
  HistEvent event;
  history(entries.get(), &event, H_SETSIZE, kKeptMessages);
  history(entries.get(), &event, H_SETUNIQUE, 1);
  if (!file_.empty()) history(entries.get(), &event, H_LOAD, file_.c_str());
  return entries;
}

void InputHistory::Add(const std::string& message) {
  HistEvent event;
  history(entries_.get(), &event, H_ENTER, message.c_str());
  if (file_.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(file_.parent_path(), ignored);
  constexpr mode_t kPrivate = 0600;
  File file;
  if (file.OpenRegular(file_, O_WRONLY | O_CREAT, kPrivate)) return;
  // Root may have kept another user's HOME, and that user could read the file.
  struct stat status = {};
  if (file.Stat(status) || status.st_uid != geteuid()) return;
  if (fchmod(file.descriptor(), kPrivate) != 0 || file.TryLock() == kLockedElsewhere) return;
  // The file is read again, since a chat in another terminal may have added to it.
  const Entries saved = Load();
  history(saved.get(), &event, H_ENTER, message.c_str());
  history(saved.get(), &event, H_SAVE, file_.c_str());
}

}  // namespace spillway
