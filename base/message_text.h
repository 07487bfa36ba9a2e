#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace spillway {

// Shortens text from a file and replaces its control characters, so that a message stays one line.
std::string Excerpt(std::string_view text);

// "a, b, c, ...": the first three items at most.
std::string ListExamples(const std::vector<std::string>& items);

// "1 tensor", "2 tensors"
std::string CountOf(size_t count, std::string_view noun);

}  // namespace spillway
