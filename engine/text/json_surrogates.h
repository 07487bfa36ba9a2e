#pragma once

#include <string>
#include <string_view>

namespace spillway {

// Turns each escape for half a surrogate pair into that of U+FFFD. JavaScript and Python write such
// halves for a string that was cut inside an emoji, and the JSON parser refuses them. The result
// has the same length. It lies in `copy` if anything had to change.
std::string_view ReplaceLoneSurrogates(std::string_view json, std::string& copy);

}  // namespace spillway
