#pragma once

#include <string>
#include <vector>

namespace spillway {

// A prepared pattern that matches these words alone, which are UTF-8 and at least one. It spells a
// common start once, since xgrammar follows each alternative of a plain list by itself.
std::string PatternOfWords(std::vector<std::string> words);

}  // namespace spillway
