#include "tests/tools/fuzz/input_folder.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/status.h"

namespace spillway {
namespace {

struct ProcessFolder {
  ProcessFolder() { std::filesystem::create_directory(path); }
  ~ProcessFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::filesystem::path path =
      std::filesystem::temp_directory_path() / fmt::format("spillway-fuzz-{}", getpid());
};

}  // namespace

const std::filesystem::path& WriteInputFolder(std::string_view input,
                                              std::initializer_list<const char*> names) {
  constexpr std::string_view kSeparator = "<FILE>";
  static const ProcessFolder kFolder;
  for (const char* name : names) {
    const std::string_view part = input.substr(0, input.find(kSeparator));
    input.remove_prefix(std::min(input.size(), part.size() + kSeparator.size()));
    std::filesystem::remove(kFolder.path / name);
    if (part.empty()) continue;
    std::ofstream file(kFolder.path / name, std::ios::binary);
    SPILLWAY_CHECK((file << part << std::flush).good());
  }
  return kFolder.path;
}

}  // namespace spillway
