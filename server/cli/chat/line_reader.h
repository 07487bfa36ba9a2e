#pragma once

#include <functional>
#include <optional>
#include <string>

namespace spillway {

// Reads lines from a file descriptor, and unlike std::getline can give up while it waits.
class LineReader {
 public:
  explicit LineReader(int descriptor) : descriptor_(descriptor) {}

  // The next line without its ending. Nothing at the end of the input, or once `give_up` says so.
  std::optional<std::string> Next(const std::function<bool()>& give_up);

 private:
  void ReadSome();

  int descriptor_;
  std::string buffer_;
  bool at_end_ = false;
};

}  // namespace spillway
