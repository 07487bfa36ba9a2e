#pragma once

// Byte-level vocabularies spell each byte as one printable character: a space is "Ġ".

#include <optional>
#include <string>
#include <string_view>

namespace spillway {

void AppendByteLevelSpelling(std::string_view bytes, std::string& spelling);

// Returns nothing if the spelling has a character that stands for no byte.
std::optional<std::string> BytesOfByteLevelSpelling(std::string_view spelling);

}  // namespace spillway
