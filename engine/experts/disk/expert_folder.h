#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace spillway {

struct StoredExperts {
  std::filesystem::path path;
  std::string model;  // as it was named when the file was written; empty for an unfinished file
  std::vector<std::filesystem::path> weights;  // the real paths of the files that it was made from
};

// The files that Spillway has written or begun in the folder, by name. Links are left out.
std::vector<StoredExperts> ListExpertFiles(const std::filesystem::path& folder);

}  // namespace spillway
