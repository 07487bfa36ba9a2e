#pragma once

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "base/file.h"
#include "base/status.h"

namespace spillway {

// Owns what open(2) returned, even if that is a failure.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() { Close(); }

  [[nodiscard]] bool is_open() const { return number_ >= 0; }
  [[nodiscard]] int get() const { return number_; }
  // False on an error: some file systems report a full disk only now.
  bool Close() { return !is_open() || close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

inline absl::Status CannotWrite(const std::filesystem::path& path, std::error_code error) {
  const bool full = error.value() == ENOSPC || error.value() == EDQUOT;
  return InvalidArgument("cannot write {}: {}; {}choose another --out", path.string(),
                         error.message(), full ? "free some space or " : "");
}

}  // namespace spillway
