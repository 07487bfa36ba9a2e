#pragma once

// The commands that manage downloaded models and expert files.

#include <filesystem>
#include <string>
#include <vector>

#include "base/status.h"

namespace spillway {

struct ListFlags {
  std::filesystem::path expert_folder;
  bool json = false;
};

absl::Status RunList(const ListFlags& flags);

struct RemoveFlags {
  std::vector<std::string> names;
  std::filesystem::path expert_folder;
  bool yes = false;
};

// Deletes nothing unless every name can be deleted, and the user agrees.
absl::Status RunRemove(const RemoveFlags& flags);

}  // namespace spillway
