#pragma once

#include <functional>
#include <optional>
#include <string>

namespace spillway {

// Reads lines from a file descriptor. Unlike std::getline, it can be cancelled while it waits.
class LineReader {
 public:
  explicit LineReader(int descriptor) : descriptor_(descriptor) {}

  // Returns the next line without its ending, or nothing at the end of the input or once cancelled.
  std::optional<std::string> Next(const std::function<bool()>& cancelled);

 private:
  void ReadSome();

  int descriptor_;
  std::string buffer_;
  bool at_end_ = false;
};

}  // namespace spillway
