#pragma once

#include <filesystem>
#include <system_error>

namespace spillway {

// Moves the contents of `staged` into `target`, and the files of any model that is already there
// into the new folder `old`. The user's other files stay; one whose name is needed gets the suffix
// ".old". After a failure, everything is moved back.
std::error_code ReplaceModelFiles(const std::filesystem::path& staged,
                                  const std::filesystem::path& target,
                                  const std::filesystem::path& old);

}  // namespace spillway
