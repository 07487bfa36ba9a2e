#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"

// Any word that the command line has no place for may be a key, so none of these repeats a value.

namespace spillway {

// `words` are those left over, in order. `first` is the one where a command belongs.
absl::Status RefuseStrayWords(std::span<const std::string> words, std::string_view first);

// Refuses `--host --api-key=KEY`, which is what an empty variable after `--host` leaves.
absl::Status CheckTookNoKey(std::string_view flag, std::span<const std::string> values);

}  // namespace spillway
