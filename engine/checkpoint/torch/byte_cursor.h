#pragma once

#include <cstdint>
#include <string_view>

namespace spillway {

// Reads borrowed bytes in order. A read past the end returns nothing or 0 and sets overran(), so a
// caller can read a whole record and check once.
class ByteCursor {
 public:
  explicit ByteCursor(std::string_view bytes, uint64_t start = 0) : rest_(bytes) { Take(start); }

  [[nodiscard]] bool overran() const { return overran_; }
  [[nodiscard]] size_t left() const { return rest_.size(); }

  std::string_view Take(uint64_t count) {
    if (count > rest_.size()) {
      overran_ = true;
      rest_ = {};
      return {};
    }
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  // Reads an unsigned little-endian number of at most 8 bytes.
  uint64_t Number(size_t bytes) {
    uint64_t number = 0;
    int shift = 0;
    for (const char byte : Take(bytes)) {
      number |= uint64_t{static_cast<unsigned char>(byte)} << shift;
      shift += 8;
    }
    return number;
  }

  // Reads a line, and returns it without its line feed.
  std::string_view Line() {
    const std::string_view line = Take(rest_.find('\n'));
    Take(1);
    return line;
  }

 private:
  std::string_view rest_;
  bool overran_ = false;
};

}  // namespace spillway
