#pragma once

#include <filesystem>
#include <initializer_list>
#include <string_view>

namespace spillway {

// Lays a fuzzer's input out as files in a temporary folder, and returns the folder, which lasts
// until the process ends. The input is cut at each "<FILE>", and the parts take `names` in order.
// An empty part leaves its file absent. For one thread.
const std::filesystem::path& WriteInputFolder(std::string_view input,
                                              std::initializer_list<const char*> names);

}  // namespace spillway
