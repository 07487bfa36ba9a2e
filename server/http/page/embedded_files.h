#pragma once

#include <span>
#include <string_view>

namespace spillway {

struct EmbeddedFile {
  std::string_view name;
  std::string_view bytes;
};

// The files of server/http/page/web, and marked. cmake/embed_files.cmake writes the definition.
std::span<const EmbeddedFile> EmbeddedFiles();

}  // namespace spillway
