#pragma once

#include <histedit.h>

#include <filesystem>
#include <memory>
#include <string>

namespace spillway {

// Returns an empty path for a user without a home folder.
std::filesystem::path DefaultHistoryFile();

// The messages that the user has typed, in this run and in earlier ones.
class InputHistory {
 public:
  // With an empty path, or one that cannot be written, they are kept only in memory.
  explicit InputHistory(std::filesystem::path file);

  void Add(const std::string& message);
  [[nodiscard]] History* get() const { return entries_.get(); }

 private:
  using Entries = std::unique_ptr<History, decltype(&history_end)>;

  [[nodiscard]] Entries Load() const;

  std::filesystem::path file_;
  Entries entries_;
};

}  // namespace spillway
