#include "engine/text/tokenizer/bpe/byte_level.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "engine/text/utf8.h"

namespace spillway {
namespace {

struct ByteAlphabet {
  std::array<char16_t, 256> character_of_byte{};
  std::array<int16_t, 512> byte_of_character{};  // -1 if there is none
};

// Printable Latin-1 bytes stand for themselves; the others take U+0100 onwards, in order.
constexpr ByteAlphabet kByteAlphabet = [] {
  ByteAlphabet alphabet;
  alphabet.byte_of_character.fill(-1);
  char16_t spare = 0x100;
  for (char16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const char16_t character = printable ? byte : spare++;
    alphabet.character_of_byte[byte] = character;
    alphabet.byte_of_character[character] = static_cast<int16_t>(byte);
  }
  return alphabet;
}();

}  // namespace

void AppendByteLevelSpelling(std::string_view bytes, std::string& spelling) {
  const auto character_of = [](unsigned char byte) {
    return kByteAlphabet.character_of_byte[byte];
  };
  const auto is_wide = [&](char byte) { return character_of(byte) >= 0x80; };
  spelling.reserve(spelling.size() + bytes.size() + std::ranges::count_if(bytes, is_wide));
  for (const char byte : bytes) {
    const char16_t character = character_of(byte);
    if (character < 0x80) {
      spelling += byte;
    } else {
      spelling += static_cast<char>(0xC0 | (character >> 6));
      spelling += static_cast<char>(0x80 | (character & 0x3F));
    }
  }
}

std::optional<std::string> BytesOfByteLevelSpelling(std::string_view spelling) {
  const auto& byte_of = kByteAlphabet.byte_of_character;
  std::string bytes;
  for (size_t position = 0; position < spelling.size();) {
    const char32_t character = NextCodePoint(spelling, position);
    if (character >= byte_of.size() || byte_of[character] < 0) return std::nullopt;
    bytes += static_cast<char>(byte_of[character]);
  }
  return bytes;
}

}  // namespace spillway
